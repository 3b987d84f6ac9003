"""Two apps on SQLAlchemy, for the tests and for the workers that they start."""

import os

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from pg_relay import current_event
from pg_relay.tasks.sqlalchemy import SessionApp
from tests.orm.counting import misbehave

_PARTS = conninfo_to_dict(os.environ.get("PROBE_DSN", ""))
_FOR_ASYNCPG = {"database" if name == "dbname" else name: value for name, value in _PARTS.items()}

app = SessionApp(sessionmaker(create_engine("postgresql+psycopg://", connect_args=_PARTS)))
async_app = SessionApp(
    async_sessionmaker(create_async_engine("postgresql+asyncpg://", connect_args=_FOR_ASYNCPG)), "async"
)


class Base(DeclarativeBase):
    pass


class Counter(Base):
    __tablename__ = "counter"
    name: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[int]


@app.task(atomic=True, retries=5, retry_delay=0.01)
def increment(session: Session, n: int) -> str:
    session.get_one(Counter, "abc"[n % 3], with_for_update=True).total += 1
    if n % 2 == 0:
        session.commit()
    misbehave(n, current_event().attempt)
    return "100% :done"


@async_app.task(atomic=True, retries=5, retry_delay=0.01)
async def increment_async(session: AsyncSession, n: int) -> str:
    (await session.get_one(Counter, "abc"[n % 3], with_for_update=True)).total += 1
    if n % 2 == 0:
        await session.commit()
    misbehave(n, current_event().attempt)
    return "100% :done"


@app.task(atomic=True, timeout=0.5)
def hang(session: Session) -> None:
    session.execute(text("UPDATE counter SET total = 1000; SELECT pg_sleep(60)"))


@async_app.task(atomic=True, timeout=0.5)
async def hang_async(session: AsyncSession) -> None:
    await session.execute(text("UPDATE counter SET total = 1000"))
    await session.execute(text("SELECT pg_sleep(60)"))
