from collections import Counter

COUNTED = ("cycles", "with sync", "DDL", "DML", "kills")


def pytest_terminal_summary(terminalreporter):
    """Says how much the random histories went through. Each tally comes in its test's report, from any worker."""
    tallies = {}
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        properties = dict(getattr(report, "user_properties", ()))
        if "tally" in properties:
            tallies[properties["pair"] + ", FAILED" * report.failed] = Counter(properties["tally"])
    if not tallies:
        return
    width = max(map(len, tallies))
    terminalreporter.section("random histories")
    terminalreporter.write_line(" " * width + "".join(f"{what:>11}" for what in COUNTED))
    for name, tally in [*sorted(tallies.items()), ("total", sum(tallies.values(), Counter()))]:
        terminalreporter.write_line(name.ljust(width) + "".join(f"{tally[what]:>11,}" for what in COUNTED))
