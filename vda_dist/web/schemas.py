"""The queries and answers of the HTTP interface. Their descriptions go into the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    window: float | None = Field(None, description="The length of a window in seconds. With 0, no video is cut.")
    hop: float | None = Field(None, description="The seconds from the start of one window to the start of the next.")
    camera: str | None = Field(
        None, description="Which of the model's targets the video is from. The default is the one it is most like."
    )


class Prediction(BaseModel):
    label: str | None = Field(description="The best class. It is null for a window of a cut video that fits none.")
    confidence: float = Field(description="The probability of the best class.")
    start: float = Field(description="When the window starts, in seconds.")
    end: float = Field(description="When the window ends, in seconds.")
    probabilities: dict[str, float] = Field(description="The probability of every class.")
    fits: bool = Field(description="Whether the window shows any of the classes.")
    camera: str | None = Field(None, description="The target whose statistics were used, if the model has several.")


class Predictions(BaseModel):
    predictions: list[Prediction]
    skipped: list[str] = Field(description="Each window that could not be decoded, and why.")


class Event(BaseModel):
    label: str
    confidence: float = Field(description="The mean probability of its windows.")
    start: float = Field(description="When the event starts, in seconds.")
    end: float = Field(description="When the event ends, in seconds.")


class Events(BaseModel):
    events: list[Event]
    seconds: float = Field(description="The end of the last window.")
    skipped: list[str] = Field(description="Each window that could not be decoded, and why.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
