"""The task `transcripts`, with Inspect's logs as a source of conversations."""

from latentwatch.integrations.inspect.transcript_logs import read_log_table
from latentwatch.io import InputTable
from latentwatch.tasks.transcripts.spec import TranscriptReplay


class TranscriptReplayWithLogs(TranscriptReplay):
    def read_log(self, source: str) -> tuple[str, InputTable] | None:
        return read_log_table(source)
