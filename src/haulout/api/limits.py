"""Every limit on what users bring."""

POOLS = 200
DRAIN_RULES = 500
PLATFORM_CONFIGS = 100
FILES = 64
FILE_LENGTH = 256 * 1024
# A revision holds its files twice, as inputs and rendered, and etcd stores 1.5 MiB an object.
REVISION_FILE_BYTES = 512 * 1024
HOST_FILE_BYTES = 16 * 1024 * 1024
WINDOWS = 32
AFTER_POOLS = 16
REPAIR_STEPS = 8
MAINTENANCE_REASON = 1024
SAMPLE_SIZE = 100
SELECTOR_TERMS = 64
INDEX_CHILDREN = 64
REGISTRY_REPLY_BYTES = 4 * 1024 * 1024
MANIFEST_BYTES = 16 * 1024 * 1024
MANIFEST_DEPTH = 64
# Reading costs time and memory for each value, however few bytes it takes.
MANIFEST_VALUES = 150_000
MANIFEST_OBJECTS = 10_000
