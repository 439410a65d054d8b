"""An earlier release's chart and images, from this repository's history."""

from tests.support.cluster import IMAGES
from tests.support.cluster_backends import CommandError, run
from tests.support.skips import skip_outside_ci

# Its code comes before ours on the path, and uses our libraries, so the build takes seconds.
DOCKERFILE = """
FROM {present}
COPY disttrain /released/disttrain
COPY {image}/disttrain_{image} /released/disttrain_{image}
ENV PYTHONPATH=/released
"""


def released(cluster, commit, folder):
    """Put that commit's images on the nodes. Returns its chart, and the images' references."""
    archive, parts = folder / "release.tar", ("charts", "disttrain", *IMAGES)
    try:
        run("git", "archive", f"--output={archive}", commit, *parts)
    except (CommandError, FileNotFoundError):
        skip_outside_ci(f"this test needs git, and a clone that has the commit {commit}")
    run("tar", "-xf", archive, "-C", folder)
    images = {}
    for image, present in cluster.images.items():
        dockerfile = folder / f"Dockerfile.{image}"
        dockerfile.write_text(DOCKERFILE.format(present=present, image=image))
        images[image] = cluster.backend.build(f"released-{image}", dockerfile, folder)
        cluster.load(images[image])
    return folder / "charts" / "disttrain", images
