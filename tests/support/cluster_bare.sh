#!/usr/bin/env bash
# A real one-node Kubernetes cluster for Linux machines with no Docker engine and no image
# registry: etcd, API server, controller manager, scheduler, kubelet, kube-proxy, CoreDNS and
# containerd. Needs root. It lives in network, PID, mount and cgroup namespaces of its own, so
# it has no route out and changes no kernel setting of the machine. Tried on Debian 12, x86-64,
# cgroup v1. TESTCLUSTER_HOME names its folder; TESTCLUSTER_QPS lifts the rate limit of
# Kubernetes' own controllers (20). localhost/busybox:latest is always on the node.
#
#   check                    say why it cannot run on this machine, if so
#   install                  fetch the programs (conda-forge, Debian)
#   base                     build localhost/python-base, a stand-in for python:*-slim
#   build NAME ARGS...       build an image (ARGS go to buildah bud) and print its reference
#   up [--no-node]           start; --no-node leaves out the kubelet, for scale tests
#   running                  succeed if the cluster is up
#   restart-api              kill the API server, and wait until it is back
#   load IMAGE               copy a built image onto the node
#   ctr ARGS...              talk to the node's containerd
#   exec CMD...              run CMD on the cluster's network, with kubectl and helm
#   down                     stop everything and delete the cluster's state
set -euo pipefail

ROOT=${TESTCLUSTER_HOME:-/var/tmp/testcluster}
STATE=$ROOT/state
SELF=$(readlink -f "$0")
NODE_IP=10.200.0.1
export PATH=$ROOT/programs/bin:$PATH

await() { # await WHAT CMD...: poll CMD for up to two minutes
  for _ in $(seq 240); do "${@:2}" >/dev/null 2>&1 && return; sleep 0.5; done
  echo "$1 did not come up; see $STATE/log" >&2
  return 1
}
spawn() { "$@" >"$STATE/log/$1.log" 2>&1 & }
images() { buildah --root "$ROOT/images" --runroot "$ROOT/images-run" --storage-driver overlay "$@"; }

cmd_check() {
  refuse() { echo "$1" >&2; exit 1; }
  [[ $(uname -s) == Linux && $EUID == 0 ]] || refuse "it needs root on Linux"
  [[ -d /sys/fs/cgroup/memory && -w /sys/fs/cgroup/memory ]] || refuse "it needs writable cgroups v1"
  unshare --net --mount --pid --fork true || refuse "it needs to create namespaces"
  command -v apt-get >/dev/null || refuse "it needs Debian's packages"
  [[ -x $ROOT/programs/bin/kubelet ]] || command -v micromamba >/dev/null || refuse "it needs micromamba"
}

cmd_install() {
  [[ -x $ROOT/programs/bin/kubelet ]] || micromamba create -y -q -p "$ROOT/programs" -c conda-forge \
    kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm \
    etcd coredns runc
  local debs=(buildah containerd containernetworking-plugins iptables iproute2 conntrack mmdebstrap busybox-static tini openssl)
  dpkg -s "${debs[@]}" >/dev/null 2>&1 || {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${debs[@]}"
  }
}

image_from() { # image_from TAG PATH [buildah config flags]: an image holding a folder or a tar
  local box
  box=$(images from scratch)
  images add -q "$box" "$2" / >/dev/null
  images config "${@:3}" "$box"
  images commit -q --rm "$box" "$1" >/dev/null
}

cmd_base() {
  images inspect --type image localhost/python-base >/dev/null 2>&1 && return
  # Like python:*-slim: `python` and `pip` on PATH, installing under /usr/local.
  mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io --include=python3,python3-venv,ca-certificates \
    --customize-hook='chroot "$1" python3 -m venv /usr/local' \
    bookworm "$ROOT/base.tar" /etc/apt/sources.list.d/debian.sources
  image_from localhost/python-base "$ROOT/base.tar" --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
  rm "$ROOT/base.tar"
}

cmd_build() {
  # RUN steps borrow the machine's trusted certificates and pip's local wheels, if it has any.
  local certs=/etc/ssl/certs/ca-certificates.crt wheels=${PIP_FIND_LINKS:-$ROOT/wheels}
  mkdir -p "$wheels"
  printf '[global]\ncert = %s\nfind-links = %s\n' $certs "$wheels" >"$ROOT/pip.conf"
  images bud --isolation chroot --layers --pull-never -v $certs:$certs:ro -v "$wheels:$wheels:ro" \
    -v "$ROOT/pip.conf:/etc/pip.conf:ro" --build-arg BASE_IMAGE=localhost/python-base -t "$1:latest" "${@:2}" >&2
  local id
  id=$(images inspect --type image --format '{{.FromImageID}}' "$1:latest")
  echo "$1:${id:0:12}"
}

cmd_load() { # Only the layers that the node lacks are sent, so a source change loads in seconds.
  local layout=$STATE/layouts/${1%:*}
  mkdir -p "$layout"
  rm -f "$layout/index.json"
  images push -q --disable-compression "${1%:*}:latest" "oci:$layout:$1"
  cmd_ctr content ls -q | sed 's|^sha256:|./blobs/sha256/|' >"$layout.present"
  tar -C "$layout" --exclude-from "$layout.present" -c . | cmd_ctr images import - >/dev/null
}

cmd_ctr() { ctr -a "$STATE/containerd.sock" -n k8s.io "$@"; }

cmd_running() { grep -qa "$(basename "$SELF").boot" "/proc/$(cat "$STATE/pid" 2>/dev/null || echo 0)/cmdline" 2>/dev/null; }

cmd_exec() {
  KUBECONFIG=$STATE/kubeconfig nsenter -t "$(<"$STATE/pid")" --net --wd="$PWD" -- "$@"
}

cmd_restart-api() {
  echo >"$STATE/restart-api"
  sleep 1
  await "the API server" cmd_exec kubectl get --raw /readyz
}

cmd_up() {
  cmd_down
  mkdir -p "$STATE"/{log,cni,pki,volumes}
  # A child of the caller's own cgroups: pods get limits, and the caller's limits still bind.
  local controller path
  while IFS=: read -r _ controller path; do
    [[ -d /sys/fs/cgroup/${controller#name=} && -n $controller ]] || continue
    path=/sys/fs/cgroup/${controller#name=}${path%/}/testcluster-$$
    mkdir -p "$path"
    echo "$path" >>"$STATE/cgroups"
    [[ $controller != cpuset ]] || for f in cpus mems; do cat "$path/../cpuset.$f" >"$path/cpuset.$f"; done
  done </proc/self/cgroup
  (
    while read -r path; do echo $BASHPID >"$path/cgroup.procs"; done <"$STATE/cgroups"
    exec setsid unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
      tini -- "$SELF" boot "$@"
  ) </dev/null >"$STATE/log/boot.log" 2>&1 &
  echo $! >"$STATE/pid"
  await "the cluster" test -f "$STATE/kubeconfig" # which is written inside its namespaces
  await "the API server" cmd_exec kubectl get serviceaccount default
  [[ ${1:-} == --no-node ]] && return
  mkdir -p "$STATE/pause/bin"
  cp /bin/busybox "$STATE/pause/bin"
  /bin/busybox --install "$STATE/pause/bin"
  image_from localhost/busybox:latest "$STATE/pause" --env PATH=/bin --cmd 'sleep 2147483647'
  await containerd cmd_ctr version
  cmd_load localhost/busybox:latest
  await "the node" cmd_exec kubectl wait --for=condition=Ready node/node-1 --timeout=1s
}

cmd_down() {
  [[ -d $STATE ]] || return 0
  local path
  # Ending the namespace's first process ends every process in it.
  if cmd_running; then kill -9 "$(<"$STATE/pid")"; fi
  while read -r path; do
    [[ ! -d $path ]] || await "shutdown" find "$path" -depth -type d -delete
  done <"$STATE/cgroups"
  rm -rf --one-file-system "$STATE"
}

isolate() {
  hostname node-1
  ip link set lo up
  ip link add node0 type bridge
  ip addr add $NODE_IP/24 dev node0
  ip link set node0 up
  ip route add 10.96.0.0/16 dev node0 # Services; with no default route, other addresses fail at once
  sysctl -qw net.ipv4.ip_forward=1
  mount --make-rshared / # within this namespace only: unshare made every mount private first
  local dir setting
  for dir in /run /var/log /var/lib/cni; do mkdir -p $dir; mount -t tmpfs tmpfs $dir; done
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for dir in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "/sys/fs/cgroup/${dir#name=}"
    mount -t cgroup -o "${dir/name=/none,name=}" cgroup "/sys/fs/cgroup/${dir#name=}"
  done
  # The kubelet would write these machine-wide settings; it gets private files instead.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting//[\/=]/_}"
    mount --bind "/run/${setting//[\/=]/_}" "/proc/sys/${setting%=*}"
  done
}

keep_api_server() { # starts it again whenever someone writes to the pipe
  while true; do
    spawn kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_IP \
      --tls-cert-file=pki/crt --tls-private-key-file=pki/key --token-auth-file=pki/tokens \
      --authorization-mode=RBAC --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
      --service-cluster-ip-range=10.96.0.0/16 \
      --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=pki/key \
      --service-account-signing-key-file=pki/key --kubelet-preferred-address-types=InternalIP
    read -r <restart-api
    kill -9 $!
    sleep 10 # longer than a leader holds its lease unrenewed
  done
}

start_control_plane() {
  local token
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=testcluster -keyout pki/key -out pki/crt \
    -addext "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc"
  echo "$token,admin,admin,system:masters" >pki/tokens
  export KUBECONFIG=$STATE/kubeconfig
  kubectl config set-cluster test --server=https://$NODE_IP:6443 --certificate-authority=pki/crt --embed-certs
  kubectl config set-credentials admin --token="$token"
  kubectl config set-context test --cluster=test --user=admin
  kubectl config use-context test
  mkdir /run/etcd
  spawn etcd --data-dir /run/etcd
  mkfifo restart-api
  keep_api_server &
  await "the API server" kubectl get --raw /readyz
  spawn kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false \
    --service-account-private-key-file=pki/key --root-ca-file=pki/crt \
    --kube-api-qps="${TESTCLUSTER_QPS:-20}" --kube-api-burst=$((${TESTCLUSTER_QPS:-20} * 3 / 2))
  spawn kube-scheduler --kubeconfig=kubeconfig --leader-elect=false
}

start_node() {
  cat >cni/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/16"}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$STATE/containerd"
grpc.address = "$STATE/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$STATE/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni" }
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$STATE/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
volumePluginDir: $STATE/volume-plugins
END
  cat >Corefile <<END
cluster.local in-addr.arpa {
  kubernetes {
    kubeconfig $STATE/kubeconfig test
    pods insecure
    ttl 30
  }
  cache 30
}
. {
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
  spawn containerd --config containerd.toml
  await containerd ctr -a containerd.sock version
  mkdir -p /var/lib/kubelet kubelet
  mount --bind kubelet /var/lib/kubelet
  spawn kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=$NODE_IP
  spawn kube-proxy --kubeconfig=kubeconfig --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  spawn coredns -conf Corefile
}

cmd_boot() { # the first process inside the namespaces
  cd "$STATE"
  isolate
  start_control_plane
  [[ ${1:-} == --no-node ]] || start_node
  wait
}

declare -F "cmd_${1:-}" >/dev/null || { sed -n '2,/^set /s/^# \?//p' "$SELF"; exit 2; }
"cmd_$1" "${@:2}"
