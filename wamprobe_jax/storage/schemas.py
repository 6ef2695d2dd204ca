"""The shapes of the stored formats, from which their JSON Schemas are generated."""

import inspect
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.model import Capabilities, Provenance
from wamprobe_jax.storage.summary_types import Number, Summary


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class CapabilitiesFile(_Closed):
    """capabilities.json: each model's manifest, by name."""

    schema_version: Literal[1]
    models: dict[str, Capabilities]


class Intervention(_Closed):
    """One row of a dataset's interventions.parquet: one branch of one context."""

    context_id: str
    branch_id: int = Field(ge=0)
    episode_index: int | None
    """The LeRobot episode that holds the branch. Null for a missing or unstable branch."""
    start_frame: int = Field(ge=0)
    horizon: int = Field(ge=0)
    action_family: str
    action_spec_id: str
    return_: Number = Field(alias="return")
    success: bool | None
    termination_reason: Literal["horizon", "early", "missing", "unstable"]
    state_snapshot_hash: str | None


SCHEMAS: dict[str, type] = {
    "capabilities": CapabilitiesFile,
    "interventions": Intervention,
    "results": Summary,
}


def json_schema(name: str) -> dict[str, Any]:
    """The JSON Schema of one of `SCHEMAS`."""
    if name not in SCHEMAS:
        raise unknown_name("schema", name, SCHEMAS)
    header = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"urn:wamprobe-jax:{name}:1",
    }
    schema = TypeAdapter(SCHEMAS[name]).json_schema()
    # Pydantic 2.12 leaves a plain dataclass open to unknown keys, and drops its docstring.
    for kind in (Capabilities, Provenance):
        if definition := schema.get("$defs", {}).get(kind.__name__):
            closed = {"additionalProperties": False, "description": inspect.getdoc(kind)}
            schema["$defs"][kind.__name__] = closed | definition
    return header | schema
