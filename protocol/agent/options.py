"""Reads the options that an agent offers, such as its mode and its model, in both of the protocol's forms."""

from dataclasses import dataclass, field, replace

from sup.protocol.codec import Json, as_objects, as_text, at_path

# Every other option has the key `option.ID`. The model comes first, since it may decide which modes there are.
MAIN_KEYS = ("model", "mode")
PREFIX = "option."


@dataclass(frozen=True)
class Choice:
    """Describes one value that an option or a question's field may take."""

    value: str
    name: str
    description: str = ""


@dataclass(frozen=True)
class Option:
    """Describes one thing that `sup set` can change in an agent."""

    key: str
    value: str
    choices: list[Choice] = field(default_factory=list)
    # A mode or a model without this is set by a method of its own, as before the protocol had config options.
    config_id: str | None = None
    is_switch: bool = False


def find_choice(choices: list[Choice], wanted: str) -> Choice | None:
    """Finds a choice by its exact value, or else by its value or name in any case."""
    exact = [choice for choice in choices if choice.value == wanted]
    loose = [choice for choice in choices if wanted.lower() in (choice.value.lower(), choice.name.lower())]
    return next(iter(exact + loose), None)


def option_for(options: list[Option], key: str) -> Option | None:
    return next((option for option in options if option.key == key), None)


def listed_options(offer: Json) -> list[Option]:
    """Reads the lists of models and of modes in the reply that opens a session."""
    options = []
    for key in MAIN_KEYS:
        choices = [
            Choice(as_text(entry.get("id") or entry.get(f"{key}Id")), as_text(entry.get("name")))
            for entry in as_objects(at_path(offer, f"{key}s.available{key.title()}s"))
        ]
        value = as_text(at_path(offer, f"{key}s.current{key.title()}Id"))
        if value or choices:
            options.append(Option(key, value, choices))
    return options


def with_config(options: list[Option], config: object) -> list[Option]:
    """Takes in `configOptions`, which is the complete state, and comes before a list of modes or models."""
    if not isinstance(config, list):
        return options
    fresh: dict[str, Option] = {}
    for entry in as_objects(config):
        config_id, value = as_text(entry.get("id")), entry.get("currentValue")
        main = (key for key in MAIN_KEYS if key in (entry.get("category"), config_id) and key not in fresh)
        key = next(main, PREFIX + config_id)
        if isinstance(value, bool):
            choices = [Choice("true", "on"), Choice("false", "off")]
            fresh[key] = Option(key, str(value).lower(), choices, config_id, is_switch=True)
        else:
            fresh[key] = Option(key, as_text(value), _choices_of(entry), config_id)
    listed = [option for option in options if option.config_id is None and option.key not in fresh]
    return [*listed, *fresh.values()]


def _choices_of(entry: Json) -> list[Choice]:
    return [
        Choice(as_text(choice.get("value")), as_text(choice.get("name")))
        for section in as_objects(entry.get("options"))
        for choice in as_objects(section.get("options")) or [section]
    ]


def with_value(options: list[Option], key: str, value: str) -> list[Option]:
    if not option_for(options, key):
        return [*options, Option(key, value)]
    return [replace(option, value=value) if option.key == key else option for option in options]
