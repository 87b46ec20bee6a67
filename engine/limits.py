"""The largest inputs accepted. docs/limits.md lists them for users."""

WORKFLOW_BYTES = 32 << 20
NESTING = 64
NESTED_WORKFLOWS = 16
NODES = 50_000
PROBLEMS_REPORTED = 100
TEXT_CHARACTERS = 100_000
CAPTION_CHARACTERS = 5_000
PIXELS = 1 << 28  # in one batch of images: 16384 × 16384
FRAMES = 4096  # in one picture file, as in a batch
UPLOAD_BYTES = 256 << 20
INLINE_BYTES = 256 << 20  # of files in one reply
QUEUED_JOBS = 10_000
LOCAL_WORKERS = 256
SWEEP_CELLS = 10_000
SWEEP_BYTES = 256 << 20  # of all its cells' workflows
