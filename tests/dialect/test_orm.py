"""An ORM program with relationships."""

from datetime import datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Integer, String, exc, func, orm, select

from sqlalchemy_dialect.common.versions import SQLALCHEMY

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")

Base = orm.declarative_base()

tagging = sa.Table(
    "tagging",
    Base.metadata,
    Column("book", ForeignKey("book.id"), primary_key=True),
    Column("tag", ForeignKey("tag.id"), primary_key=True),
)


class Author(Base):
    __tablename__ = "author"
    id = Column(Integer, primary_key=True)
    name = Column(String(50), nullable=False)
    joined = Column(sa.DateTime, server_default=func.now())
    mentor_id = Column(ForeignKey("author.id"))
    mentor = orm.relationship("Author", remote_side=id)
    books = orm.relationship("Book", back_populates="author", cascade="all, delete-orphan")


class Book(Base):
    __tablename__ = "book"
    id = Column(Integer, primary_key=True)
    price = Column(sa.Numeric(6, 2))
    version = Column(Integer, nullable=False)
    author_id = Column(ForeignKey("author.id"), nullable=False)
    author = orm.relationship(Author, back_populates="books")
    tags = orm.relationship("Tag", secondary=tagging)
    __mapper_args__ = {"version_id_col": version}  # noqa: RUF012


class Tag(Base):
    __tablename__ = "tag"
    id = Column(Integer, primary_key=True)
    name = Column(String, unique=True)


@pytest.fixture
def session(engine):
    Base.metadata.create_all(engine)
    with orm.Session(engine, future=True) as session:
        books = [Book(price=Decimal("9.99"), tags=[Tag(name="new")]), Book(price=Decimal("0.01"))]
        session.add(Author(name="Ann", books=books, mentor=Author(name="Bo")))
        session.commit()
        yield session
    Base.metadata.drop_all(engine)


def author(session, name, *options):
    return session.scalars(select(Author).filter_by(name=name).options(*options)).unique().one()


@pytest.mark.parametrize("load", [orm.lazyload, orm.joinedload, orm.selectinload, orm.subqueryload])
def test_relationships_load(session, load):
    ann = author(session, "Ann", load(Author.books))
    assert ann.mentor.name == "Bo"
    assert isinstance(ann.joined, datetime)
    assert sum(book.price for book in ann.books) == Decimal("10.00")
    assert [tag.name for book in ann.books for tag in book.tags] == ["new"]


def test_changes_are_stored(session):
    ann = author(session, "Ann")
    ann.name = "Anne"
    ann.books.remove(next(book for book in ann.books if not book.tags))
    ann.books[0].price += 1
    session.commit()
    query = select(Author.name, Book.price, Book.version).join(Author.books)
    assert session.execute(query).all() == [("Anne", Decimal("10.99"), 2)]


def test_a_stale_update_is_noticed(session):
    book = session.get(Book, 2)
    session.execute(sa.text("UPDATE book SET version = 5"))
    book.price = 1
    with pytest.raises(orm.exc.StaleDataError):
        session.flush()


def test_objects_stream(session):
    session.add_all(Tag(name=str(i)) for i in range(250))
    tags = session.scalars(select(Tag).execution_options(yield_per=100))
    assert [len(part) for part in tags.partitions()] == [100, 100, 51]


def test_a_parent_is_deleted_after_its_children_are_gone(session):
    ann = author(session, "Ann")
    session.delete(ann)
    with pytest.raises(exc.IntegrityError, match="foreign key limitations"):  # as docs/ says
        session.flush()
    session.rollback()
    for step in (sa.delete(tagging), sa.delete(Book), sa.delete(Author).filter_by(name="Ann")):
        session.execute(step)
        session.commit()
    assert session.scalars(select(Author.name)).all() == ["Bo"]


@pytest.mark.skipif(SQLALCHEMY < (2, 0), reason="new in SQLAlchemy 2")
def test_deletes_cascade_when_the_keys_are_left_out_of_the_database(engine, monkeypatch):
    for table in Base.metadata.tables.values():
        for key in table.foreign_key_constraints:
            monkeypatch.setattr(key, "_ddl_if", None)  # so that it is put back
            key.ddl_if(callable_=lambda *_, dialect, **__: dialect.name != "cloudfetch")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Author(name="Ann", books=[Book(tags=[Tag()])]))
        session.commit()
        session.delete(author(session, "Ann"))
        session.commit()
        assert session.scalar(select(func.count(Book.id))) == 0
