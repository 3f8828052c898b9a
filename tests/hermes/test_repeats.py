"""Recall is not repeated while the model has it, and comes again as soon as it may not."""

import pytest

from support.chat import assistant, user
from support.hermes import PROGRAM
from support.terminal import Terminal
from support.waiting import until

FACTS = ["The staging database runs on port 5433", "Each night we wipe the staging database"]
QUESTIONS = [
    f"{word} {verb} the staging database?"
    for verb in ("is", "was")
    for word in ("What", "Where", "How", "Why", "Which")
]


@pytest.fixture
def home(home):
    with home.configure(autostart=False).client() as client:
        for number, fact in enumerate(FACTS):
            client.session(f"old {number}").sync_turn(fact, "Noted.")
    return home


class Agent:
    """Calls the MemoryManager, and keeps the history, as Hermes's agent does."""

    def __init__(self, manager, history=()):
        self.manager, self.history = manager, list(history)
        self.questions = iter(QUESTIONS)

    def ask(self, text=None, *, keeps_block=True, interrupted=False):
        """Returns whether the first fact was recalled."""
        from agent.turn_context import compose_user_api_content

        text = text or next(self.questions)
        self.manager.on_turn_start(1, text)
        context = self.manager.prefetch_all(text)
        sent = compose_user_api_content(text, context, "") if keeps_block else None
        if not interrupted:
            self.history += [user(text, api_content=sent), assistant("Yes")]
            self.manager.sync_all(text, "Yes", messages=self.history)
            self.manager.flush_pending()
        return FACTS[0] in context


def test_ten_turns_on_one_topic_get_each_line_once_until_a_compression(home, start):
    agent = Agent(start(home))
    for _ in QUESTIONS:
        agent.ask()
    sent = "\n".join(message.get("api_content") or "" for message in agent.history)
    assert [sent.count(fact) for fact in FACTS] == [1, 1]

    agent.manager.on_pre_compress(agent.history)
    agent.manager.on_session_end(agent.history)
    agent.manager.on_session_switch("s", reason="compression")
    agent.history = []
    assert [agent.ask(QUESTIONS[0]), agent.ask(QUESTIONS[1])] == [True, False]


@pytest.mark.parametrize(
    ("session", "switch", "again"),
    [
        ("s", {"rewound": True}, True),
        ("new", {"reset": True, "reason": "new_session"}, True),
        ("other", {"reason": "resume"}, True),
        ("branch", {"reason": "branch"}, False),
    ],
)
def test_only_a_branch_keeps_what_was_recalled(home, start, session, switch, again):
    agent = Agent(start(home))
    assert agent.ask()
    agent.manager.on_session_switch(session, **switch)
    assert agent.ask() == again


def test_a_retried_turn_gets_its_block_each_time(home, start):
    agent = Agent(start(home))
    for _ in range(3):
        agent.history.clear()
        assert agent.ask(QUESTIONS[0])
    assert not agent.ask(QUESTIONS[1])


def test_a_message_that_is_really_said_again_costs_one_repeat(home, start):
    agent = Agent(start(home))
    assert [agent.ask(QUESTIONS[0]) for _ in range(4)] == [True, True, False, False]


@pytest.mark.parametrize("lost", [{"interrupted": True}, {"keeps_block": False}])
def test_a_block_that_hermes_did_not_keep_comes_again(home, start, lost):
    agent = Agent(start(home))
    assert [agent.ask(**lost), agent.ask(), agent.ask()] == [True, True, False]


def test_each_request_to_the_api_server_gets_its_block(home, start):
    for question in QUESTIONS[:2]:
        assert Agent(start(home, platform="api_server")).ask(question)


@pytest.mark.parametrize(
    ("platform", "timestamps", "again"),
    [("telegram", False, False), ("telegram", True, True), ("tui", False, True)],
)
def test_a_host_that_drops_blocks_unannounced_gets_them_again(
    home, start, platform, timestamps, again
):
    gateway = f"gateway: {{message_timestamps: {{enabled: {timestamps}}}}}\n"
    home.write("config.yaml", (home.path / "config.yaml").read_text() + gateway)
    agent = Agent(start(home, platform=platform))
    assert [agent.ask(), agent.ask()] == [True, again]


@pytest.mark.slow
@pytest.mark.sqlite
def test_the_real_hermes_sends_each_line_once_and_never_lacks_it(home, model, make_hermes):
    hermes = make_hermes(home, compression={"protect_first_n": 0, "protect_last_n": 2})

    def say(
        text,
    ):
        """Returns how often the model's request held the first fact."""
        count = len(home.turns())
        terminal.type(text, "Heard: ")
        until(lambda: len(home.turns()) > count)
        body = next(body for body in reversed(model.chats) if body.get("tools"))
        return sum(message["content"].count(FACTS[0]) for message in body["messages"])

    with Terminal([PROGRAM, "chat"], env=hermes.environment, cwd=home.path) as terminal:
        terminal.wait_for("Welcome")
        assert say(QUESTIONS[0]) == 1
        assert say("/retry") == 1
        terminal.undo("/undo", QUESTIONS[0])
        assert [say(question + " !" * 300) for question in QUESTIONS] == [1] * 10
        terminal.type("/compress", "Compressed")
        assert say(QUESTIONS[0]) == 1
        assert FACTS[0] in hermes.recalled()
        terminal.type("/quit", terminal.has_ended)
