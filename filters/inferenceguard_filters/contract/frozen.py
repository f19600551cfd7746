from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Unknown fields are ignored, so a processor can read what a newer operator sends during an upgrade."""

    model_config = ConfigDict(frozen=True, extra="ignore")
