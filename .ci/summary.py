"""Adds up the JUnit reports of ctest and pytest, and says how many tests lacked a GPU."""

import re
import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def count_ctest(case: ElementTree.Element) -> Counter[str]:
    """One of ctest's tests may be a group of GoogleTest's, whose totals end its output."""
    output = case.findtext("system-out", "")

    def total(label: str) -> int:
        found = re.findall(rf"^\[ *{label} *\] (\d+) test", output, re.MULTILINE)
        return int(found[-1]) if found else 0

    ran, passed, skipped = total("=+"), total("PASSED"), total("SKIPPED")
    if not re.search(r"^\[  PASSED  \]", output, re.MULTILINE):
        return Counter([outcome(case)])
    failed = max(ran - passed - skipped, outcome(case) == "failed")
    no_gpu = skipped if case.get("name", "").startswith("cuda") else 0
    return Counter(passed=passed, failed=failed, skipped=skipped, no_gpu=no_gpu)


def count_pytest(case: ElementTree.Element) -> Counter[str]:
    no_gpu = any(skip.get("message", "").startswith("needs a GPU") for skip in case.iter("skipped"))
    return Counter({outcome(case): 1, "no_gpu": int(no_gpu)})


def main(ctest_report: str, pytest_report: str) -> None:
    counts: Counter[str] = Counter()
    for report, count in ((ctest_report, count_ctest), (pytest_report, count_pytest)):
        for case in ElementTree.parse(report).iter("testcase"):
            counts += count(case)
    others = counts["skipped"] - counts["no_gpu"]
    print(f"\n{counts['no_gpu']} tests were skipped for want of a GPU, and {others} for other reasons.")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main(*sys.argv[1:])
