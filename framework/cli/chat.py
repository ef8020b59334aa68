import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from framework.cli import generating, options
from framework.cli.generating import Tally
from framework.cli.keyboard import ReadLine, edited_lines, plain_lines, read_turn
from framework.cli.terminal import allow_colour, note, write
from framework.cli.texts import has_pipe, read_text, text_or_file
from framework.errors import Error, OptionError

if TYPE_CHECKING:
    from framework.api.model import Model
    from framework.chat import ChatCompletion, ChatStream
    from framework.chat.messages import Message
    from framework.cli.conversation import Conversation

_COMMANDS = {
    "/system [TEXT]": "Set the system prompt, or show it",
    "/retry": "Write the last reply again",
    "/undo": "Remove the last message and its reply",
    "/clear": "Start again, with the same system prompt",
    "/history": "Show the conversation",
    "/save FILE": "Save the conversation",
    "/load FILE": "Go on with a saved one",
    "/stats": "Show the seed, the tokens and the speed so far",
    "/help": "Show this",
    "/exit": "Leave, as Ctrl-D does",
}
_KEYS = (
    "End a line with \\, or press Alt-Enter, to go on in the next. Up and Ctrl-R find earlier messages.\n"
    "Ctrl-C stops a reply. Start a message with // to send a /."
)
_COMMAND = re.compile(r"/([a-z]+|\?)(?:\s+(.*))?", re.DOTALL)
_REASONING = "[reasoning] "  # sets it apart without colour too
_REPLY_ROOM = 1024  # tokens kept free for a reply, or a quarter of the context


class Chat:
    def __init__(
        self, model: "Model", conversation: "Conversation", form: dict[str, Any], settings: dict[str, Any]
    ) -> None:
        """`form` holds the options that shape the prompt, and `settings` those of `generate`."""
        self._model = model
        self._conversation = conversation
        self._form = form
        self._settings = settings
        self._tally = Tally(settings["seed"])

    def run(self, read_line: ReadLine, forgiving: bool) -> None:
        """A person can try again after an error. A script cannot, so there it ends the chat."""
        while True:
            try:
                self._handle(read_turn(read_line, ">>> ", "... ").strip())
            except EOFError:
                return
            except Error as error:
                if not forgiving:
                    raise
                note(f"error: {error}\n", "red")

    def answer(self, text: str) -> None:
        """One message, which is never a command. Ctrl-C ends the program."""
        self._conversation.messages.append({"role": "user", "content": text})
        stream = self._start()
        try:
            _show(stream)
        finally:
            write("\n")
        self._note_a_cut(stream.result())

    def measure(self, messages: list[dict[str, Any]]) -> int:
        from framework.chat import render

        return len(render(self._model, messages, **self._form).ids)

    def _handle(self, text: str) -> None:
        if found := _COMMAND.fullmatch(text):
            name = {"?": "help", "quit": "exit", "bye": "exit", "reset": "clear"}.get(found[1], found[1])
            action: Callable[[str], str | None] | None = getattr(self, f"_do_{name}", None)
            if action is None:
                raise OptionError(f"there is no command /{name}; /help lists them")
            if said := action(found[2] or ""):
                note(said + "\n", "dim")
        elif text:
            self._ask(text[1:] if text.startswith("//") else text)

    def _ask(self, text: str) -> None:
        self._conversation.messages.append({"role": "user", "content": text})
        reply = None
        try:
            reply = self._reply()
        except KeyboardInterrupt:
            note("[stopped]\n", "dim")
        finally:
            if reply is None:
                self._conversation.undo()  # templates want the roles to alternate
            else:
                self._conversation.messages.append(reply)

    def _start(self) -> "ChatStream":
        size = self._model.context_length
        room = min(self._settings.get("max_tokens") or _REPLY_ROOM, _REPLY_ROOM, size // 4)
        if count := self._conversation.fit(self.measure, size - room, size):
            turns = "turn" if count == 1 else f"{count} turns"
            note(f"[the context is full: dropped the oldest {turns}]", "yellow")
        settings = {**self._settings, "seed": self._tally.next_seed()}
        return self._model.stream_chat(self._conversation.seen(), **self._form, **settings)

    def _reply(self) -> "Message | None":
        stream = self._start()
        try:
            with self._tally.counting(stream):
                _show(stream)
        except KeyboardInterrupt:
            write("\n")
            note("[stopped]\n", "dim")
            return stream.result().message if stream.text else None
        write("\n")
        self._note_a_cut(done := stream.result())
        if sys.stdout.isatty():
            write("\n")
        return done.message

    def _note_a_cut(self, done: "ChatCompletion") -> None:
        if done.finish_reason == "length":
            cause = "-n" if len(done.tokens) == self._settings["max_tokens"] else "the end of the context"
            note(f"[cut short by {cause}]", "dim")

    def _do_system(self, text: str) -> str:
        if not text:
            return self._conversation.system or "There is no system prompt."
        self._conversation.system = text
        return "Set the system prompt."

    def _do_retry(self, _: str) -> str | None:
        before = self._conversation.messages.copy()
        if (text := self._conversation.undo()) is None:
            return "There is no reply yet."
        n_earlier = len(self._conversation.messages)
        try:
            self._ask(text)
        finally:
            if len(self._conversation.messages) == n_earlier:  # no new reply came, so the old one stays
                self._conversation.messages = before
        return None

    def _do_undo(self, _: str) -> str:
        return "There is no message yet." if self._conversation.undo() is None else "Removed the last turn."

    def _do_clear(self, _: str) -> str:
        self._conversation.clear()
        return "Cleared the conversation."

    def _do_history(self, _: str) -> None:
        for message in self._conversation.seen(0):
            if reasoning := message.get("reasoning_content"):
                note(f"{_REASONING}{reasoning}\n", "dim")
            write(f"{message['role']}: {message['content']}\n\n")

    def _do_save(self, name: str) -> str:
        self._conversation.save(_path(name, "save"))
        return f"Saved {len(self._conversation.messages)} messages to {name}."

    def _do_load(self, name: str) -> str:
        self._conversation.load(_path(name, "load"))
        return f"Loaded {len(self._conversation.messages)} messages from {name}."

    def _do_stats(self, _: str) -> str:
        return str(self._tally)

    def _do_help(self, _: str) -> str:
        return "".join(f"  {usage:<16}{purpose}\n" for usage, purpose in _COMMANDS.items()) + f"\n{_KEYS}"

    def _do_exit(self, _: str) -> None:
        raise EOFError


def _show(stream: "ChatStream") -> None:
    """The answer is the result, so it alone goes to stdout."""
    is_reasoning = False
    for chunk in stream:
        if chunk.reasoning:
            note(chunk.reasoning if is_reasoning else _REASONING + chunk.reasoning, "dim", end="")
            is_reasoning = True
        if is_reasoning and (chunk.text or chunk.finish_reason):
            note("\n" if chunk.text else "")
            is_reasoning = False
        write(chunk.text)


def _path(name: str, verb: str) -> Path:
    from framework.loading.paths import expanded

    if not name or "\0" in name:
        raise OptionError(f"name the file: /{verb} FILE")
    return expanded(name.strip("'\""))


def _only_message(prompt: str | None, file: Path | None) -> str | None:
    if prompt is None and file is None:
        return None
    has_document = file or has_pipe()
    parts = read_text(file).rstrip("\n") if has_document else "", prompt
    if not (text := "\n\n".join(filter(None, parts))):
        raise click.UsageError("the message is empty")
    return text


@click.command("chat", cls=options.Sectioned)
@options.model_argument
@options.option("-p", "--prompt", metavar="TEXT", help="Answer this and exit. A piped text goes before it.")
@options.option("-f", "--file", type=Path, help="The same with a UTF-8 file's text, in place of a pipe.")
@options.option("-sys", "--system", "--system-prompt", metavar="TEXT", help="The system prompt.")
@options.option("--system-file", type=Path, help="Read it from a UTF-8 file.")
@options.option("--load", type=Path, help="Go on with a conversation that /save wrote.")
@options.option("--history", type=Path, help="Keep what you type here, for Up and Ctrl-R in later chats.")
@options.option("--color/--no-color", "colour", help="[default: on a terminal, unless NO_COLOR is set]")
@options.chat_options
@generating.generation_options
@options.load_options
def command(**given: Any) -> None:
    """Talk with a model. From a pipe and without -p, each line is a message."""
    from framework.chat import ChatOptions
    from framework.cli.conversation import Conversation

    location = options.model_location(given)
    colour = allow_colour(given["colour"])
    conversation, only = Conversation(), _only_message(given["prompt"], given["file"])
    if given["load"]:
        conversation.load(given["load"])
    system = text_or_file(given, "system")
    conversation.system = conversation.system if system is None else system.strip()
    template = text_or_file(given, "template")
    form = options.pick(ChatOptions, {**given, "template": template})
    ChatOptions(**form)  # a bad option should not have to wait for the model
    with generating.prepared(location, given) as (model, settings):
        chat = Chat(model, conversation, form, settings)
        chat.measure([{"role": "user", "content": "Hi"}])  # a bad template should show before anyone types
        if not template and not model.tokenizer.vocabulary.chat_template:
            note("This model has no chat template, so it gets ChatML. --template chooses another.", "yellow")
        if only is not None:
            chat.answer(only)
            return
        if sys.stdin is None or not sys.stdin.isatty():
            chat.run(plain_lines(), forgiving=False)
            return
        read_line = edited_lines([usage.split()[0] for usage in _COMMANDS], given["history"], colour)
        note(
            f"{model.info.name}, {model.context_length} tokens of context. /help lists the commands.\n", "dim"
        )
        chat.run(read_line, forgiving=True)
