"""With `pytest -p tests.no_skips`, a skip is a failure: CI installs what those tests need."""

import pytest

from tests.support.public_samples import ABSENT


def _fail_if_skipped(report):
    # Nothing can install the public samples.
    if report.skipped and not hasattr(report, "wasxfail") and ABSENT not in report.longrepr[-1]:
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in this run. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
