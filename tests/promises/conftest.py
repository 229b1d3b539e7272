from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Says how much the random histories went through."""
    total = Counter()
    for report in terminalreporter.getreports("passed"):
        total.update(dict(report.user_properties).get("tally", {}))
    if total:
        terminalreporter.write_line(f"Random histories: {', '.join(f'{n:,} {what}' for what, n in total.items())}")
