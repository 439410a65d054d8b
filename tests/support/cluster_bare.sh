#!/usr/bin/env bash
# A real three-node Kubernetes cluster for Linux machines with no Docker engine and no image
# registry: etcd, API server, controller manager, scheduler, kubelet, kube-proxy, CoreDNS and
# containerd. Needs root. It lives in network, PID, mount and cgroup namespaces of its own, so
# it has no route out and changes no kernel setting of the machine. Tried on Debian 12, x86-64,
# cgroup v1. TESTCLUSTER_HOME names its folder; TESTCLUSTER_QPS lifts the rate limit of
# Kubernetes' own controllers (20). node-1 holds the control plane and CoreDNS. The nodes share
# the machine's folders, so a hostPath volume acts like NFS.
#
#   check                    say why it cannot run on this machine, if so
#   install                  fetch the programs (conda-forge, Debian)
#   base                     build localhost/python-base, a stand-in for python:*-slim
#   build NAME ARGS...       build an image (ARGS go to buildah bud) and print its reference
#   pause                    build the image of pods' sandboxes, and print its reference
#   up NODES                 start node-1 to node-NODES, with no image; 0 is for scale tests
#   running                  succeed if the cluster is up
#   restart-api              kill the API server, and wait until it is back
#   link NODE down|up        pull or restore the cable of node-2 or a later one
#   exec CMD...              run CMD on the cluster's network, with kubectl and helm
#   down                     stop everything and delete the cluster's state
set -euo pipefail

ROOT=${TESTCLUSTER_HOME:-/var/tmp/testcluster}
STATE=$ROOT/state
SELF=$(readlink -f "$0")
NODE_IP=10.200.0.1
export PATH=$ROOT/programs/bin:$PATH

await() { # await WHAT CMD...: poll CMD for up to two minutes
  for _ in $(seq 480); do "${@:2}" >/dev/null 2>&1 && return; sleep 0.25; done
  echo "$1 did not come up; see $STATE/log" >&2
  return 1
}
spawn() { "$@" >"$STATE/log/$HOSTNAME-$1.log" 2>&1 & }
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

reference() { # reference NAME: its latest image, tagged with the start of its id
  local id
  id=$(images inspect --type image --format '{{.FromImageID}}' "$1:latest") || return
  echo "$1:${id:0:12}"
}

cmd_pause() {
  reference localhost/pause 2>/dev/null && return
  mkdir -p "$ROOT/pause"
  cp /bin/busybox "$ROOT/pause/sleep"
  image_from localhost/pause "$ROOT/pause" --cmd '/sleep 2147483647'
  reference localhost/pause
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
  local built
  built=$(reference "$1")
  images tag "$1:latest" "$built" # so that another image can start from it
  echo "$built"
}

cmd_running() { grep -qa "$(basename "$SELF").boot" "/proc/$(cat "$STATE/pid" 2>/dev/null || echo 0)/cmdline" 2>/dev/null; }

cmd_exec() {
  KUBECONFIG=$STATE/kubeconfig nsenter -t "$(<"$STATE/pid")" --net --wd="$PWD" -- "$@"
}

cmd_restart-api() {
  echo >"$STATE/restart-api"
  sleep 1
  await "the API server" cmd_exec kubectl get --raw /readyz
}

cmd_link() { cmd_exec ip link set "$1" "$2"; }

start_machine() { # start_machine FOLDER ARGS...: run this script with ARGS in namespaces of its own
  # A child of the caller's own cgroups: pods get limits, and the caller's limits still bind.
  local controller path
  while IFS=: read -r _ controller path; do
    [[ -d /sys/fs/cgroup/${controller#name=} && -n $controller ]] || continue
    path=/sys/fs/cgroup/${controller#name=}${path%/}/testcluster-${1##*/}-$$
    mkdir -p "$path"
    echo "$path" >>"$1/cgroups"
    [[ $controller != cpuset ]] || for f in cpus mems; do cat "$path/../cpuset.$f" >"$path/cpuset.$f"; done
    # As much as the kubelet gives its pods. The default is the weight of one busy process.
    [[ ! -e $path/cpu.shares ]] || echo $((1024 * $(nproc))) >"$path/cpu.shares"
  done </proc/self/cgroup
  (
    while read -r path; do echo $BASHPID >"$path/cgroup.procs"; done <"$1/cgroups"
    exec setsid unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
      tini -- "$SELF" "${@:2}"
  ) </dev/null >"$STATE/log/${1##*/}-boot.log" 2>&1 &
  echo $! >"$1/pid"
}

cmd_up() {
  local n
  cmd_down
  mkdir -p "$STATE"/{log,pki,volumes}
  (($1 == 0)) || cmd_pause >"$STATE/pause"
  start_machine "$STATE" boot "$1"
  await "the cluster" test -f "$STATE/kubeconfig" # which is written inside its namespaces
  await "the API server" cmd_exec kubectl get serviceaccount default
  for n in $(seq "$1"); do await "node-$n" cmd_exec kubectl get node "node-$n"; done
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

isolate() { # isolate N NODES: node-N is 10.200.0.N on the link `lan`, with its pods in 10.244.N.0/24
  local n
  HOSTNAME=node-$1
  hostname "$HOSTNAME"
  ip link set lo up
  ip addr add "10.200.0.$1/24" dev lan
  ip link set lan up
  ip route add 10.96.0.0/16 dev lan # Services; with no default route, other addresses fail at once
  for n in $(seq "$2"); do ((n == $1)) || ip route add "10.244.$n.0/24" via "10.200.0.$n"; done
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

start_node() { # start_node N
  local home=$STATE/node-$1
  mkdir -p "$home/cni"
  cd "$home"
  cat >cni/10-pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$1.0/24"}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$home/containerd"
grpc.address = "$home/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$home/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$(<"$STATE/pause")"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$home/cni" }
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$home/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
volumePluginDir: $home/volume-plugins
END
  spawn containerd --config containerd.toml
  await containerd ctr -a containerd.sock version
  mkdir -p /var/lib/kubelet kubelet
  mount --bind kubelet /var/lib/kubelet
  spawn kubelet --config=kubelet.yaml --kubeconfig=../kubeconfig --node-ip="10.200.0.$1"
  spawn kube-proxy --kubeconfig=../kubeconfig --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}

start_dns() {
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
  spawn coredns -conf Corefile
}

cmd_boot() { # boot NODES: the first process of node-1
  local n
  cd "$STATE"
  # A bridge without an address of its own takes one of its ports', which changes as they come.
  ip link add lan address 02:00:0a:c8:00:01 type bridge
  ip link add anchor master lan up type veth peer name anchor-end # it stays up with every cable pulled
  ip link set anchor-end up
  isolate 1 "$1"
  start_control_plane
  for n in $(seq 2 "$1"); do
    mkdir "node-$n"
    start_machine "$STATE/node-$n" join "$n" "$1"
    await "node-$n" test -e "node-$n/started"
    ip link add "node-$n" master lan up type veth peer name lan netns "$(<"node-$n/pid")"
  done
  (($1 == 0)) || { start_dns; start_node 1; }
  wait
}

cmd_join() { # join N NODES: the first process of a further node
  touch "$STATE/node-$1/started"
  await "the cable" ip link show lan
  isolate "$1" "$2"
  start_node "$1"
  wait
}

declare -F "cmd_${1:-}" >/dev/null || { sed -n '2,/^set /s/^# \?//p' "$SELF"; exit 2; }
"cmd_$1" "${@:2}"
