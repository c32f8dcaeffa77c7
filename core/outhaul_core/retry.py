"""publishDir's retry policy: the only layer that repeats a failed request."""

import random
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from outhaul_core.errors import Fault, StoreError

T = TypeVar("T")
UNLIMITED = -1


class RetryPolicy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    max_attempts: int = Field(5, ge=UNLIMITED)
    delay_s: float = Field(0.35, gt=0)
    max_delay_s: float = Field(90, gt=0)
    jitter: float = Field(0.25, ge=0, le=1)

    @model_validator(mode="after")
    def _makes_an_attempt(self) -> Self:
        if self.max_attempts == 0:
            raise ValueError("max_attempts must be at least 1, or -1 for no limit")
        return self

    def wait_s(self, failures: int, chance: float) -> float:
        """The wait after so many failures, where `chance` is uniform in 0..1. Jitter follows the cap."""
        centre = min(self.delay_s * 2.0 ** min(failures - 1, 64), self.max_delay_s)
        return centre * (1 + self.jitter * (2 * chance - 1))

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make `attempt` until it no longer fails for a passing reason, or the attempts are used up."""
        try:
            return await attempt()
        except StoreError as error:
            if not _is_transient(error):
                raise
            return await self._go_on(attempt, error)

    async def _go_on(self, attempt: Callable[[], Awaitable[T]], first_error: StoreError) -> T:
        # tenacity costs as much CPU as a copy does, so it joins in only once there is a failure to replay.
        import tenacity

        unlimited = self.max_attempts == UNLIMITED
        async for turn in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_never if unlimited else tenacity.stop_after_attempt(self.max_attempts),
            wait=lambda state: self.wait_s(state.attempt_number, random.random()),
            reraise=True,
        ):
            with turn:
                if turn.retry_state.attempt_number == 1:
                    raise first_error
                result = await attempt()
        return result


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, StoreError) and error.fault is Fault.TRANSIENT
