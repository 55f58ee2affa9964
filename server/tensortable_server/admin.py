"""What the command line needs of the server beyond `Server`, for operators' own tools too."""

from tensortable_server.access.token_edits import add_token, revoke_token
from tensortable_server.access.tokens import LEVELS, TOKEN_NAME, Level, is_grantable
from tensortable_server.allocator import keep_pages_warm
from tensortable_server.interpreter import keep_pauses_short
from tensortable_server.monitoring.logs import log_to_stderr
from tensortable_server.storage.backup_writer import write_backup
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.check import Stored, Verdict, check, stored_in
from tensortable_server.storage.directory import DataDirectory

__all__ = [
    "LEVELS",
    "TOKEN_NAME",
    "DataDirectory",
    "Level",
    "Listing",
    "Stored",
    "Verdict",
    "add_token",
    "check",
    "is_grantable",
    "keep_pages_warm",
    "keep_pauses_short",
    "log_to_stderr",
    "revoke_token",
    "stored_in",
    "write_backup",
]
