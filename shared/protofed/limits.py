"""Sizes past which input is refused. docs/limits.md states them for users."""

NAME_LENGTH = 64
CLASS_NAME_LENGTH = 128
JOB_BYTES = 64 * 1024
ROUNDS = 1_000_000
SHARES = 1_000
CLASSES = 1_000
ENTITY_TYPES = 100
# Figures from training in one update.
METRICS = 100
# In one key file.
KEYS = 1_000
# Metrics times classes, in one report of scores.
TALLIES = 20_000
# Pairs of a class and the class that it was taken for, in one report of scores.
MISTAKES = 4_000
# Classes times width. An update's two sets must fit in one gRPC message of 4 MiB.
PROTOTYPE_VALUES = 384_000
UPDATE_BYTES = 8 * 1024**3
TENSOR_HEADER_BYTES = 4 * 1024**2
IMAGE_PIXELS = 80_000_000
REASON_LENGTH = 1_000
# From one edge.
ALERTS = 100
# For which an edge keeps what it has learnt in a cancelled standing job.
CANCELLED_DAYS = 30
RECORDING_COLUMNS = 500
# Machines in one recording.
SERIES = 1_000
WINDOW_ROWS = 100_000
# In one file.
WINDOWS = 5_000_000
# A recording in a binary format, and what its library may take to decode it. Memory grows with the rows alone.
SIGNAL_ROWS = 32_000_000
SIGNAL_VALUES = 256_000_000
SIGNAL_CHANNELS = 5_000
SIGNAL_MEMORY = 3 * 1024**3
SIGNAL_SECONDS = 600
# Of the statistics learner's features, whose scatter matrix grows with the square.
FEATURE_WIDTH = 4_096
# Of one frame under inspection. A larger frame is scaled down to this, and not refused.
FRAME_PATCHES = 32_768
# One image or recording that is sent to an edge to be classified.
INPUT_BYTES = 64 * 1024**2
TEXT_FILE_BYTES = 64 * 1024**2
# Characters in one text.
TEXT_LENGTH = 100_000
# Rows times columns, empty cells included.
TABLE_CELLS = 5_000_000
# In one export, for `protofed records`.
ORDERS = 250_000
# Unpacked, as a workbook is usually a zip file.
WORKBOOK_BYTES = 256 * 1024**2
# A sheet is held as a full grid, however few of its cells are filled. The rest grows with the unpacked file.
WORKBOOK_BASE_MEMORY = 320 * 1024**2
WORKBOOK_MEMORY = 2 * 1024**3
WORKBOOK_SECONDS = 300
IMAGE_SIDE = 1_000_000
IMAGE_BYTES = 1024**3
# Unpacked.
ARCHIVE_BYTES = 128 * 1024**2
ARCHIVE_MEMBERS = 10_000
# Skipped texts in one file of annotations. An export may be mostly tasks that nobody has annotated yet.
FILE_FAULTS = 250_000
# The lengths of one text's spans, added up.
MARKED_CHARACTERS = 2_000_000
# In one annotated text.
TEXT_LINKS = 10_000
# Rows in one term list, and characters in one term.
LIST_TERMS = 200_000
TERM_LENGTH = 100
# Of lists and mappings in a plug-in's settings.
SETTING_DEPTH = 32
# An exported model's model.json.
DESCRIPTION_BYTES = 32 * 1024**2
PROFILE_BYTES = 4 * 1024**2
# In each direction. gRPC buffers every open stream, so further transfers are told to come back.
TRANSFERS_AT_ONCE = 16
# From one address.
FAILED_SIGN_INS_A_MINUTE = 60
# Of one operator. A further sign-in ends the one that has been idle for longest.
DASHBOARD_PASSES = 100
