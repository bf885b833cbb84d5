import os

# Sixty-four ranks on two cores arrive well within this; a hang becomes a failure.
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "60")
