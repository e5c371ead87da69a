"""Made-up episodes for the viewer, and ways to read and work its page in a browser."""

from contextlib import contextmanager

from playwright.sync_api import expect

from agent_confidence.report.viewer import ShownEpisode, ShownTurn


def episode(name, success=None, confidence=None, turns=(), **more):
    fields = {"task": "task", "statement": "Do it."} | more
    return ShownEpisode(id=name, success=success, confidence=confidence, turns=turns, **fields)


TURNS = [
    ShownTurn(reply="ls /x", observation="No such file (a+b)", error=True, confidence=0.25),
    ShownTurn(reply="ls /", observation="bin", confidence=1),
    ShownTurn(reply="hm", observation=""),
    ShownTurn(reply="submit", confidence=0),
]
EPISODES = [
    episode("e10", False, 0.7, TURNS[:1]),
    episode("e2", True, 0.3, TURNS[1:3]),
    episode("e3", False, 0.95, TURNS, statement="List the files.", note="cut to fit"),
    episode("e4", None, 0.8),
    episode("e5", False, None),
    episode("e6", True, 0),
    episode("e7", False, 0.69),
]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def wait_for_list(page):
    """Waits for a search to end, since the rows are replaced then."""
    expect(page.locator("#status")).to_contain_text(" of ")


@contextmanager
def paused_search(page):
    """Keeps any search from ending, as on a very large page. An episode can still be opened.

    A search yields to the browser by posting a message, so the messages are held back.
    """
    resume = page.evaluate_handle(
        """() => {
            const { postMessage } = MessagePort.prototype;
            const waiting = [];
            MessagePort.prototype.postMessage = function () { waiting.push(this); };
            return () => {
                MessagePort.prototype.postMessage = postMessage;
                for (const port of waiting) port.postMessage(null);
            };
        }"""
    )
    yield
    resume.evaluate("resume => resume()")


def ids(page):
    wait_for_list(page)
    return " ".join(texts(page, "#episodes strong"))


def open_first(page):
    wait_for_list(page)
    press(page, "#episodes a")
    page.wait_for_selector(".transcript")


def in_sight(page, selector):
    """Whether it is what the eye finds at its place: not scrolled away, folded or covered."""
    return page.eval_on_selector(
        selector,
        """node => {
            const { x, y } = node.getClientRects()[0];
            return document.elementFromPoint(x + 2, y + 2) === node;
        }""",
    )


def press(page, selector):
    page.locator(selector).first.press("Enter")
