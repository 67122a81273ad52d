"""Accounts and their tokens. A token is 256 random bits, so a plain digest of it cannot be searched."""

import hashlib
import secrets
import unicodedata
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, joinedload

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.records.schema import Account, Token, now
from ocuflow.records.store import Records

MAX_NAME = 100
TOKEN_PREFIX = "ocuflow_"  # by which a scanner for secrets can know one


def clean_name(text: str) -> str:
    """Return a person's name in one spelling, whatever the keyboard."""
    name = " ".join(unicodedata.normalize("NFKC", text).split())
    has_controls = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if not 0 < len(name) <= MAX_NAME or has_controls:
        raise OcuflowError(f"expected a name of 1 to {MAX_NAME} printable characters")
    return name


def add_account(records: Records, name: str, may_grade: bool = True, days: int | None = None) -> str:
    """Add an account, and return its first token."""
    name = clean_name(name)
    with records.write() as session:
        if _find(session, name):
            raise OcuflowError(f"the account {name!r} exists; `ocuflow accounts token` gives it another token")
        return _new_token(session, Account(name=name, may_grade=may_grade), days)


def add_token(records: Records, name: str, days: int | None = None) -> str:
    """Return a further token of an account."""
    with records.write() as session:
        return _new_token(session, _require(session, name), days)


def revoke_tokens(records: Records, name: str, number: int | None = None) -> int:
    """Revoke one of an account's tokens, or all, and return how many. The account stays, since grades name it."""
    with records.write() as session:
        account = _require(session, name)
        valid = session.scalars(select(Token).where(Token.account == account, _is_valid())).all()
        chosen = [token for token in valid if number in (None, token.id)]
        if number is not None and not chosen:
            raise OcuflowError(f"{account.name!r} has no valid token {number}; see `ocuflow accounts list`")
        for token in chosen:
            token.revoked = now()
        return len(chosen)


def valid_tokens(records: Records) -> list[Token]:
    """Return the tokens that are neither revoked nor expired, with their accounts."""
    query = select(Token).where(_is_valid()).options(joinedload(Token.account)).order_by(Token.account_name, Token.id)
    with records.read() as session:
        return list(session.scalars(query))


def account_of(records: Records, token: str) -> Account | None:
    """Return the account that a token opens, if it is valid."""
    with records.read() as session:
        return session.scalar(select(Account).join(Token).where(Token.digest == _digest(token), _is_valid()))


def _new_token(session: Session, account: Account, days: int | None) -> str:
    token = TOKEN_PREFIX + secrets.token_urlsafe(32)
    expires = None if days is None else now() + timedelta(days=days)
    session.add(Token(account=account, digest=_digest(token), expires=expires))
    return token


def _find(session: Session, name: str) -> Account | None:
    accounts = session.scalars(select(Account)).all()
    return next((account for account in accounts if account.name.casefold() == name.casefold()), None)


def _require(session: Session, name: str) -> Account:
    account = _find(session, clean_name(name))
    if account is None:
        raise OcuflowError(f"no account {name!r}; {suggest(name, session.scalars(select(Account.name)))}")
    return account


def _is_valid() -> ColumnElement[bool]:
    return Token.revoked.is_(None) & or_(Token.expires.is_(None), Token.expires > now())


def _digest(token: str) -> str:
    return hashlib.sha256(token.strip().encode(errors="replace")).hexdigest()
