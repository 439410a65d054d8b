"""The second half of a publish: from staged copies to files under their own names.

By now the manifest points at the staged copies, so every step here can be repeated, by this
attempt or the next, and no step touches a file that the manifest lists.
"""

from dataclasses import replace

from disttrain.errors import OutputError
from disttrain_worker.publish.fence import Fence
from disttrain_worker.publish.folder import Folder, in_parallel
from disttrain_worker.publish.manifest import MANIFEST, Manifest
from disttrain_worker.publish.ownership import Ownership
from disttrain_worker.publish.staging import STAGED, StagedFile


def put_in_place(folder: Folder, fence: Fence, manifest: Manifest) -> Manifest:
    names = {file.name for file in manifest.files}
    ownership = Ownership(folder, manifest.owned)
    ownership.refuse_foreign(names)

    def remove(name: str) -> None:
        if ownership.is_ours(name):
            fence.delete(name)

    def place(file: StagedFile) -> None:
        if (source := folder.stat(file.staged_path)) is None:
            raise OutputError(f"the staged {file.name} in {folder.location} was deleted")
        folder.copy(source, file.name)

    # A superseded attempt may be about to copy its own staged files. Without them it cannot.
    wanted = {file.staged_path for file in manifest.files}
    in_parallel(fence.delete, set(folder.private_files(STAGED)) - wanted)
    in_parallel(remove, {file.name for file in manifest.owned} - names)
    in_parallel(place, manifest.files)
    final = replace(manifest, replaces=None)
    fence.write(MANIFEST, final.encode())
    return final
