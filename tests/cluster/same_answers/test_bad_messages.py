from tests.server.test_bad_messages import *  # noqa: F403

# A node decodes a message as a lone server does, before it forwards it.
del test_an_inconsistent_tensor_is_refused_by_reads_writes_and_uploads  # noqa: F821
del test_damaged_bytes_are_refused  # noqa: F821
# These use Assign, which needs one shard. tests/cluster/forwarding has their cases.
del test_entries_that_do_not_suit_the_table_are_refused  # noqa: F821
del test_an_upload_without_commit_is_refused  # noqa: F821
