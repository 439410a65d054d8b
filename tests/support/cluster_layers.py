"""Gives containerd an image of buildah's without copying it.

Both keep a layer as a folder for overlayfs, so each snapshot is a link to buildah's folder. An
import would write gigabytes for each node, and each node's pods would fill the page cache anew.
"""

import base64
import hashlib
import io
import json
import tarfile
from pathlib import Path

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class StoredImage:
    """An image in buildah's store, by a reference whose tag is the start of its id."""

    def __init__(self, store, reference):
        self.store, self.reference = store, reference
        images = json.loads((store / "overlay-images" / "images.json").read_text())
        (self.record,) = [i for i in images if i["id"].startswith(reference.rpartition(":")[2])]

    def layers(self):
        """The chain id of each layer, which names its snapshot, and its folder; base first."""
        records = json.loads((self.store / "overlay-layers" / "layers.json").read_text())
        by_id = {record["id"]: record for record in records}
        stack = [by_id[self.record["layer"]]]
        while parent := stack[-1].get("parent"):
            stack.append(by_id[parent])
        chain = None
        for layer in reversed(stack):
            own = layer["diff-digest"]
            chain = _digest(f"{chain} {own}".encode()) if chain else own
            yield chain, self.store / "overlay" / layer["id"] / "diff"

    def write_without_layers(self, path):
        """Write it as an OCI archive that holds only its manifest and configuration."""
        folder = self.store / "overlay-images" / self.record["id"]
        key = base64.b64encode(f"sha256:{self.record['id']}".encode()).decode()
        blobs = [(folder / name).read_bytes() for name in ("manifest", f"={key}")]
        entry = {"mediaType": MANIFEST, "digest": _digest(blobs[0]), "size": len(blobs[0])}
        entry["annotations"] = {"io.containerd.image.name": self.reference}
        files = {f"blobs/{_digest(blob).replace(':', '/')}": blob for blob in blobs}
        files["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
        files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode()
        with tarfile.open(path, "w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def link_layers(image, ctr):
    """Make the snapshots that a node lacks. `ctr` runs that program against the node."""
    present, parent = ctr("snapshots", "ls").split(), []
    for chain, source in image.layers():
        if chain not in present:
            key = f"linking-{chain}"
            (mount,) = json.loads(ctr("snapshots", "prepare", "--mounts", key, *parent))
            options = dict(option.partition("=")[::2] for option in mount["Options"])
            folder = Path(options.get("upperdir", mount["Source"]))
            folder.rmdir()
            folder.symlink_to(source)
            ctr("snapshots", "commit", chain, key)
        parent = [chain]
