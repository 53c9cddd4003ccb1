"""Small made-up runs, and a page read back as a tree."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from voicefit.report import RunSummary, SetResult, render_run
from voicefit.scoring import Reference, compare, score_system

RIGHT, WRONG = "the cat sat down", "the hat sat down"


def result(rows, name="held-out", role="test", speakers=(None,)):
    """Rows of (said, heard by the base, heard by the adapted model)."""
    references = [Reference(f"u{i}", row[0], speakers[i % len(speakers)]) for i, row in enumerate(rows)]
    base, adapted = (
        score_system(references, {f"u{i}": row[system] for i, row in enumerate(rows)}, "none")
        for system in (1, 2)
    )
    return SetResult(name, role, len(rows), base, adapted, compare(base, adapted))


def ending(verdict, **more):
    heard = {"better": (WRONG, RIGHT), "inconclusive": (WRONG, WRONG), "worse": (RIGHT, WRONG)}[verdict]
    return result([(RIGHT, *heard)] * 12, **more)


def summary(*results, **more):
    verdict = results[0].comparison and results[0].comparison.verdict
    return RunSummary("some/base", "lora", verdict, "A plain sentence.", results, **more)


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def page(run):
    reader = _Reader()
    reader.feed(render_run(run))
    return reader.tree.close()


def section(tree, name):
    return tree.find(f".//section[@id='{name}']")


def text(element):
    return " ".join("".join(element.itertext()).split())
