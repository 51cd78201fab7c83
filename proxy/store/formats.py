"""Which format a store has, and bringing it to this release's."""

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from proxy.store import schema

_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class UnknownFormat(Exception):
    pass


def revision(connection: Connection) -> str | None:
    """None where there is no store yet."""
    return connection.scalar(select(_version)) if inspect(connection).has_table(_version.name) else None


def create(connection: Connection) -> None:
    """What all the migrations would make, without the wait for Alembic to load."""
    schema.metadata.create_all(connection, checkfirst=False)  # another program's table must not pass for ours
    _version.create(connection, checkfirst=True)
    connection.execute(_version.insert().values(version_num=schema.REVISION))


def upgrade(connection: Connection) -> None:
    from alembic import command, config, util

    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", "proxy.store:migrations")
    try:
        command.upgrade(setup, "head")
    except util.CommandError:
        raise UnknownFormat from None
