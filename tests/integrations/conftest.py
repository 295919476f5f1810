from tests.judges.conftest import local_batches, loopback  # noqa: F401 (fixtures)
from tests.tasks.conftest import base_model, chat_model, evaluate, lm_eval, organism  # noqa: F401 (fixtures)
