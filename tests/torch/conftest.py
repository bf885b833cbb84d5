import os

# A hang becomes a failure, and nothing is downloaded.
os.environ.setdefault("HCCL_EXEC_TIMEOUT", "60")
os.environ["HF_HUB_OFFLINE"] = "1"
