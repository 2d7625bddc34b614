"""Reset attributes to their defaults."""

from collections.abc import Iterator
from functools import partial

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.operators import schema_of
from ..model.graph.scopes import node_id, remove_where

# Optional by the schema, but one of a choice that is not, or required by every runtime.
NEEDED = {"value", "num_outputs", "hidden_size"}


def reset_attributes(analysis: Analysis) -> Iterator[Edit]:
    """Offer each optional attribute for removal, so that the operator's default applies."""
    for node in analysis.model.nodes:
        schema = schema_of(node, analysis.model.proto)
        required = {name for name, formal in schema.attributes.items() if formal.required} if schema else set()
        for name in (attribute.name for attribute in node.attribute if node.op_type != "Constant"):
            if name not in required and (name not in NEEDED or node.op_type == "ConstantOfShape"):
                yield Edit((node_id(node), name), partial(drop_attribute, number=node_id(node), name=name))


def drop_attribute(editor: CandidateEditor, number: int, name: str) -> None:
    remove_where(editor.find(number)[1].attribute, lambda attribute: attribute.name == name)
    editor.refit(number)
