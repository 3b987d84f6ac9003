"""Deposits, credited by a task. libpq's variables, such as PGDATABASE, name its database.

pytest                         needs no pg_relay in the database, and no superuser
uvicorn service:api            then: curl --json '{"amount": "1.50"}' localhost:8000/accounts/ann/deposits
pg_relay work service:tasks    as a member of pgrelay_user and pgrelay_worker
"""

from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException
from sqlalchemy import create_engine
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from pg_relay.tasks.sqlalchemy import SessionApp

# Without prepared statements, so that any PgBouncer will do.
engine = create_engine("postgresql+psycopg://", connect_args={"prepare_threshold": None})
sessions = sessionmaker(engine)
tasks = SessionApp(sessions)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    name: Mapped[str] = mapped_column(primary_key=True)
    balance: Mapped[Decimal] = mapped_column(default=0)


@tasks.task(atomic=True, retries=5)
def credit(session: Session, name: str, amount: Decimal) -> Decimal:
    """Exactly once, even if its worker is killed."""
    account = session.get_one(Account, name, with_for_update=True)
    account.balance += amount
    return account.balance


@asynccontextmanager
async def lifespan(api: FastAPI):
    Base.metadata.create_all(engine)
    with sessions.begin() as session:
        tasks.register(session)  # So that deposits can be taken before a worker has ever started.
    yield


api = FastAPI(lifespan=lifespan)


@api.post("/accounts/{name}/deposits", status_code=202)
def deposit(name: str, amount: Annotated[Decimal, Body(embed=True, gt=0)]) -> dict[str, int]:
    """The account and its task commit together, or neither does."""
    with sessions.begin() as session:
        session.execute(insert(Account).values(name=name).on_conflict_do_nothing())
        return {"task": credit.using(session).send(name, amount).id}


@api.get("/accounts/{name}")
def balance(name: str) -> Decimal:
    with sessions() as session:
        if account := session.get(Account, name):
            return account.balance
    raise HTTPException(404)
