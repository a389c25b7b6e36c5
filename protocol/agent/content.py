"""Reads the content blocks of the Agent Client Protocol, of which messages and tool results are made."""

from sup.protocol.jsonvalues import as_object, as_text


def text_of(block: object) -> str:
    """Gives the text of a content block, or for an image or a file a label such as `[image URI]`."""
    # Some agents send a bare string, or a list, in place of one block.
    if isinstance(block, list):
        return "".join(map(text_of, block))
    if isinstance(block, str):
        return block
    content = as_object(block)
    if content.get("type") in ("text", None):
        return as_text(content.get("text"))
    kind = as_text(content["type"])
    uri = as_text(content.get("uri")) or as_text(as_object(content.get("resource")).get("uri"))
    return f"[{kind} {uri}]" if uri else f"[{kind}]"
