"""JUnit XML: a suite for each place, and a test for each check of an op in a dtype."""

from collections import Counter
from functools import lru_cache
from xml.etree.ElementTree import Element, SubElement, tostring

from opconform.harness.results import KINDS, NONCONFORMING, Result
from opconform.reports.digest import SETTINGS, Digest, describe, failures_of, rank
from opconform.reports.text import VERDICT_WORDS, counted, excerpt, last_line, listed, one_line

SHOWN = 3  # failures in one test
# What did not run is an error, as it is for the exit status. A known failure is skipped, as pytest's xfail is.
_TAGS = {"fail": "failure", "known": "skipped", "unsupported": "skipped"}
_TAGS |= dict.fromkeys(("crash", "timeout", "not_run"), "error")
_name = lru_cache(maxsize=4096)(one_line)


def render(digest: Digest) -> bytes:
    root = Element("testsuites", name="opconform")
    for column in digest.columns.values():
        suite = SubElement(root, "testsuite", name=_name(column.name))
        properties = SubElement(suite, "properties")
        facts = {name: column.fact(name) for name in ("version", "hardware", *SETTINGS)}
        for name, value in (facts | {"traits": ", ".join(column.traits)}).items():
            SubElement(properties, "property", name=name, value=one_line(value, 2000))
        suite.extend(_test(result) for cell in column.cells.values() for result in cell.results)
    if digest.run.problems:
        suite = SubElement(root, "testsuite", name="problems")
        for problem in digest.run.problems:
            test = SubElement(suite, "testcase", classname="problems", name=one_line(problem["source"]))
            error = SubElement(test, "error", message=one_line(last_line(problem["message"])))
            error.text = excerpt(problem["message"], lines=60)
    for element in (root, *root):
        tags = Counter(each.tag for each in element.iter())
        counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        element.attrib |= {attribute: str(tags[tag]) for attribute, tag in counts.items()}
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _test(result: Result) -> Element:
    place, op, dtype, check = map(_name, result.key)
    test = Element("testcase", classname=f"{place}.{op}", name=f"{op}/{dtype}/{check}")
    if result.verdict in NONCONFORMING:
        failures = sorted((f for f in failures_of(result) if not f.known), key=lambda f: rank(f.kind, KINDS))
        message = f"{result.failed:,} of {counted(result.cases, 'case')} failed: {one_line(failures[0].message)}"
        outcome = SubElement(test, _TAGS[result.verdict], type=_name(failures[0].kind), message=message)
        outcome.text = "\n\n".join(describe(result, failure) for failure in failures[:SHOWN])
        if len(failures) > SHOWN:
            outcome.text += f"\n\nand {len(failures) - SHOWN:,} more"
    elif result.verdict != "pass":
        reasons = list(dict.fromkeys(failure.known for failure in failures_of(result) if failure.known))
        words = [VERDICT_WORDS[result.verdict], listed(reasons, SHOWN) or result.reason]
        SubElement(test, _TAGS[result.verdict], message=_name(": ".join(filter(None, words))))
    return test
