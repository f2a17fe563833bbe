from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of keys. Each group has one schema for all its members, so that a sweep can cover several."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )
