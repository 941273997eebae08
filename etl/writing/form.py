"""The form of the output, from the options and from the dataset that they add to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime
from typing import Any, BinaryIO

import pyarrow as pa

from etl import formats
from etl.core import options
from etl.core.encoder import Encoder, FileFacts, WriteOptions
from etl.core.format import SUFFIXES, Format, codec_by_name
from etl.core.options import flag
from etl.dataset.change import FileRules
from etl.dataset.hive import NULL_MARKER, Key
from etl.dataset.manifest import FORM, NAME, SUCCESS
from etl.dataset.naming import check_file_name
from etl.errors import UsageError, unknown_name
from etl.formats.template import Caption, Template, Total
from etl.units import MIB
from etl.values import style
from etl.values.frozen import frozen
from etl.values.scalars import ConversionError
from etl.values.style import Style
from etl.writing.files import Rolling
from etl.writing.partitioner import Partitioner

# Large enough for good compression and few files, small enough to move and retry one by one.
_DEFAULT_FILE_BYTES = 512 * MIB
_FORMAT_OPTIONS = ("out_delimiter", "header", "footer", "out_encoding", "newline", *style.OPTIONS)


@frozen
class FormOptions:
    """The form that the user asked for."""

    given: Mapping[str, Any] = field(default_factory=dict)  # some names of FORM, spelled as in a manifest
    template: Template | None = None
    rolling: Rolling = field(default_factory=Rolling)
    max_partitions: int = 100_000
    only: Sequence[tuple[str, Any]] = ()
    replaces_partitions: bool = False


@frozen
class Form:
    """How the files of one OUT are written."""

    stored: Mapping[str, Any]  # as the manifest has it
    writing: WriteOptions
    partitioner: Partitioner | None
    rolling: Rolling
    template: Template | None
    max_partitions: int
    rules: FileRules
    totals: Sequence[Total] = ()

    @classmethod
    def of(cls, asked: FormOptions, rules: FileRules, out: str, base: Mapping[str, Any] | None) -> Form:
        """`base` is the stored form of the dataset that the rows join."""
        if base and rules.declares_schema and "compression" in asked.given:
            base = {**base, "compression": asked.given["compression"]}
        stored = _with_defaults(asked, rules, out) if base is None else _inherited(asked.given, base, out)
        _check(stored, asked, rules)
        header, footer = (
            None if stored[name] is None else Caption(stored[name], flag(name), stored["out_decimal"] or "")
            for name in ("header", "footer")
        )
        file_name = _file_name(stored, rules, out)
        writing = WriteOptions(
            stored["format"],
            None if stored["compression"] == "none" else stored["compression"],
            stored["out_delimiter"] or ",",
            stored["out_encoding"],
            stored["newline"] or "\n",
            header,
            footer,
            file_name,
            Style.of(stored, options.zone(stored["timezone"]), read_back=rules.many_files),
        )
        if rules.streamed and writing.compression == "zip":
            raise UsageError("a zip archive cannot be streamed", cure="Write to a file, or use gzip.")
        if rules.streamed and not formats.get(writing.format).streams:
            raise UsageError(f"{writing.format} output cannot be streamed", cure="Write to a file.")
        if rules.streamed and header and header.needs_all_rows:
            raise UsageError(
                "a header with {_file_rows} or {_sum} cannot be streamed", cure="Write to a file."
            )
        if stored["done_file"] == file_name.text:
            raise UsageError("it is the name of the data file", place="--done-file")
        if file_name.totals and formats.get(writing.format).binary:
            raise UsageError(f"{writing.format} files have no control totals", place="--file-name")
        rolling = Rolling(asked.rolling.max_rows, asked.rolling.max_bytes or _DEFAULT_FILE_BYTES)
        return cls(
            stored,
            writing,
            _partitioner(stored, asked, rules),
            rolling if rules.many_files else Rolling(),
            asked.template,
            asked.max_partitions,
            rules,
            _totals([header, footer, file_name], asked.template),
        )

    @property
    def can_be_rewritten(self) -> bool:
        """Finished lines no longer have the columns that their totals came from."""
        return not (self.totals and self.format.fixed_schema)

    @property
    def format(self) -> Format:
        return formats.get(self.writing.format)

    def encoder(self, schema: pa.Schema | None) -> Encoder:
        """`schema` has the partition columns too."""
        if schema is not None and self.partitioner:
            schema = pa.schema([each for each in schema if each.name not in self.partitioner.consumed])
        return self.format.encoder(self.writing, schema)


@frozen
class Sink:
    """Where a pass writes."""

    form: Form
    checksums: bool = True
    numbered_after: Mapping[str, int] = field(default_factory=dict)
    stream: BinaryIO | None = None
    at_least_one: bool = False  # with no rows, write an empty file
    now: datetime = field(default_factory=lambda: datetime.now(UTC))


def _totals(captions: Sequence[Caption | None], template: Template | None) -> list[Total]:
    """A total is that of the amounts as the lines show them, which is what a recipient adds up."""
    named = {total.name: total for caption in captions if caption for total in caption.totals}
    return [
        replace(total, places=template.places(total.path) if template else None) for total in named.values()
    ]


def _file_name(stored: Mapping[str, Any], rules: FileRules, out: str) -> Caption:
    if not rules.many_files:
        return Caption(out.rpartition("/")[2].replace("{", "{{").replace("}", "}}"), "OUT")
    usual = "part-{_file:05}" + formats.get(stored["format"]).extensions[0]
    return Caption(stored["file_name"] or usual, "--file-name")


def _with_defaults(asked: FormOptions, rules: FileRules, out: str) -> dict[str, Any]:
    given = dict(asked.given)
    name = given.get("file_name", "") if rules.many_files else out
    named, codec = formats.by_name(name), codec_by_name(name)
    if "format" in given:
        format = formats.get(given["format"])
    elif rules.formats:
        format = formats.get(rules.formats[0])
    else:
        format = formats.for_output(
            named,
            dataset=rules.many_files,
            template=asked.template is not None,
            delimiter="out_delimiter" in given,
        )
    if named and named is not format and (named.binary or format.binary):
        raise UsageError(f"the name says {named.name}, and the options say {format.name}", place=name)
    if codec and (format.binary or given.get("compression", codec) != codec):
        cure = f"Leave {SUFFIXES[codec]} off the name, and use --compression."
        raise UsageError(f"the name says {codec}, which does not suit the options", place=name, cure=cure)
    defaults: dict[str, Any] = {
        "format": format.name,
        "compression": codec or format.default_codec,
        "partition_by": [],
        "timezone": "UTC",
        "out_delimiter": format.delimiter,
        "newline": None if format.binary else "\n",
    }
    return dict.fromkeys(FORM) | defaults | given


def _inherited(given: Mapping[str, Any], base: Mapping[str, Any], out: str) -> dict[str, Any]:
    timed = base["out_time_format"] or any(Key.parse(key).part for key in base["partition_by"])
    for name, value in given.items():
        if name in ("header", "footer") and base[name] is not None:
            same = Caption(value, flag(name)).lines == Caption(base[name], flag(name)).lines
        else:
            free = name == "file_name" or (name == "timezone" and not timed)
            same = value == base[name] or free or (name == "done_file" and base[name] is None)
        if not same:
            raise UsageError(
                f"{flag(name)} is {value!r}, and the dataset's is {base[name] or None!r}",
                place=out,
                cure="Leave the option out to follow the dataset, or use --if-exists replace.",
            )
    return {**base, **given}


def _check(stored: Mapping[str, Any], asked: FormOptions, rules: FileRules) -> None:
    format = formats.get(stored["format"])
    if rules.formats:
        options.choice(format.name, rules.formats, "format for this OUT", "--format")
    codecs = ["none", *format.codecs]
    options.choice(stored["compression"], codecs, f"{format.name} compression", "--compression")
    texts = {name: asked.given[name] for name in _FORMAT_OPTIONS if name in asked.given}
    if asked.template:
        texts["template"] = asked.template.text
    for name in texts:
        if name not in format.options:
            problem = f"it does not apply to {format.name} output"
            raise UsageError(problem, place=flag(name), cure="Choose with --format.")
    several = {
        "--partition-by": stored["partition_by"],
        "--max-file-rows": asked.rolling.max_rows,
        "--max-file-size": asked.rolling.max_bytes,
        "--file-name": stored["file_name"],
    }
    for option, value in several.items():
        if value and not rules.many_files:
            cure = f"Make OUT a folder, with no extension, and add --format {format.name}."
            raise UsageError("it makes several files, and OUT is one", place=option, cure=cure)
    if stored["file_name"] is not None:
        check_file_name(Caption(stored["file_name"], "--file-name").fill(FileFacts()))
    if stored["done_file"] is not None:
        _check_done_file(stored["done_file"], rules)
    if (stored["out_delimiter"] or ",") in (stored["out_null"] or ""):
        raise UsageError("it holds the separator", place="--out-null")
    for name, text in texts.items() if stored["out_encoding"] else ():
        try:
            (text or "").encode(stored["out_encoding"])
        except UnicodeEncodeError as error:
            lacking = error.object[error.start]
            raise UsageError(
                f"{stored['out_encoding']} has no character {lacking!r}", place=flag(name)
            ) from None


def _check_done_file(text: str, rules: FileRules) -> None:
    if rules.streamed or rules.formats:
        raise UsageError("it needs a file or a dataset as OUT", place="--done-file")
    caption = Caption(text, "--done-file")
    name = caption.fill(FileFacts())
    plain = "/" not in name and name.isprintable() and name.strip(".") and len(name.encode()) <= 240
    if not plain or name in (NAME, SUCCESS) or not caption.could_be(name):
        cure = "Give a plain name with no slash. It may show the time, as in 'FEED_{_now:%Y%m%d}.done'."
        raise UsageError(f"{text!r} cannot name a done file", place="--done-file", cure=cure)


def _partitioner(stored: Mapping[str, Any], asked: FormOptions, rules: FileRules) -> Partitioner | None:
    keys = {key.name: key for key in map(Key.parse, stored["partition_by"])}
    if len(keys) < len(stored["partition_by"]):
        raise UsageError("a key is named twice", place="--partition-by")
    if asked.replaces_partitions and not keys:
        raise UsageError(
            "replace-partitions needs --partition-by", cure="Add it, or use --if-exists replace."
        )
    if asked.only and not asked.replaces_partitions:
        raise UsageError("it goes with --if-exists replace-partitions", place="--only")
    zone, only = options.zone(stored["timezone"]), dict[str, frozenset[str]]()
    for name, values in asked.only:
        if name not in keys:
            raise unknown_name("partition key", name, keys, place="--only")
        for value in options.several(values) or [None]:
            key = keys[name] if isinstance(value, datetime) else Key(name)
            try:
                folder = (
                    Partitioner((key,), zone)
                    .folders(key, [None if value == NULL_MARKER else value])[0]
                    .as_py()
                )
            except ConversionError as error:
                raise UsageError(str(error), place="--only") from None
            only[name] = only.get(name, frozenset()) | {folder.partition("=")[2]}
    return Partitioner(tuple(keys.values()), zone, only, rules.keeps_partition_columns) if keys else None
