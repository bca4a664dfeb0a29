"""A PLINK 1 file set as a matrix that stays packed on disk."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from penreg.matrices import LazyArray
from penreg.matrices.packed import Packed, count_codes
from penreg.messages import listing

_HEADER = b"\x6c\x1b\x01"
MISSING_CODE = 1
_COPIES = np.array([2.0, np.nan, 1.0, 0.0])  # of the first allele, for each code
_VARIANT_FIELDS = ["chromosome", "name", "centimorgans", "position", "allele_1", "allele_2"]
_SAMPLE_FIELDS = ["family", "id", "father", "mother", "sex", "phenotype"]


def read_bed(path: str | os.PathLike[str]) -> Genotypes:
    """Open a PLINK 1 file set, as a matrix for `Model`, `Results.predict` and `Results.score`.

    Each entry counts a person's copies of a variant's first allele. In a model, a missing call takes its
    variant's mean over the training rows. The calls stay on disk, so leave the file as it is while you use
    the matrix or a fit of it.

    Parameters
    ----------
    path : str or path
        Of the ``.bed`` file, with or without that ending. The ``.bim`` and ``.fam`` files lie beside it.

    Returns
    -------
    Genotypes

    Notes
    -----
    - Of the result `G`, a part such as `G[people]` or `G[people, variants]`, by position, mask or name, stays
      on disk too. `G.variants`, `G.samples` and `G.means()` help to choose.
    - A Series or DataFrame that is indexed by the ids of the `.fam` file is matched by them. Otherwise rows
      go in order.
    - In predicting from another file, variants are found by name, and the count is reversed where the two
      alleles are swapped. Strands are not flipped. A selected variant that is absent, or has other alleles,
      is an error; `unseen="average"` gives it its training mean.
    - A missing call adds no indicator, and drops no row.
    - A wrong header, or a size that disagrees with the `.bim` and `.fam` files, is an error.
    """
    stem = re.sub(r"\.(bed|bim|fam)$", "", os.fspath(path))
    with open(bed := Path(f"{stem}.bed"), "rb") as file:
        header = file.read(3)
    if header == _HEADER[:2] + b"\x00":
        raise ValueError(
            f"{bed} is stored person by person, as before PLINK 1.0. Convert it with plink --make-bed."
        )
    if header != _HEADER:
        raise ValueError(
            f"{bed} is not a PLINK 1 .bed file: its header is {header.hex(' ') or 'empty'}, and not "
            f"{_HEADER.hex(' ')}. Decompress it, or convert it with plink2 --make-bed."
        )
    variants, samples = (
        _read_fields(f"{stem}.bim", _VARIANT_FIELDS),
        _read_fields(f"{stem}.fam", _SAMPLE_FIELDS),
    )
    shape = len(variants), -(-len(samples) // 4)
    if (size := bed.stat().st_size) != (expected := 3 + shape[0] * shape[1]):
        cause = "It is truncated, or the" if size < expected else "The"
        raise ValueError(
            f"{bed} has {size:,} bytes, but the {len(variants):,} variants of its .bim file and the "
            f"{len(samples):,} people of its .fam file need {expected:,}. {cause} three files do not "
            "belong together."
        )
    packed = _map(bed, shape)
    # Up to three lines lost from the .fam file leave the size as it is, but then the spare bits hold calls.
    spare = packed[:: len(packed) // 1000 + 1, -1] >> 2 * (len(samples) % 4) if len(samples) % 4 else [0]
    if len(np.unique(spare)) > 1:
        raise ValueError(f"{bed} holds calls for more than the {len(samples):,} people of its .fam file.")
    return Genotypes(
        _named(variants),
        _identified(samples),
        bed.resolve(),
        shape,
        np.arange(len(samples)),
        np.arange(len(variants)),
    )


def _map(path: Path, shape: tuple[int, int]) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r", len(_HEADER), shape))


def _read_fields(path: str, fields: list[str]) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, sep=r"\s+", header=None, dtype=str, na_filter=False, quoting=3)
    except ValueError as error:
        raise ValueError(f"{path} cannot be read as {len(fields)} fields on each line: {error}") from None
    if table.shape[1] != len(fields) or (table.iloc[:, -1] == "").any():
        line = np.argmax(table.iloc[:, -1] == "") + 1
        raise ValueError(
            f"Line {line:,} of {path} does not have its {len(fields)} fields: {listing(fields)}."
        )
    return table.set_axis(fields, axis=1)


def _named(variants: pd.DataFrame) -> pd.DataFrame:
    """A variant that has no name of its own is named by its place and its alleles, in alphabetical order."""
    names = variants.pop("name")
    if (unnamed := names.duplicated(keep=False) | (names == ".")).any():
        own = variants[unnamed]
        alleles = [":".join(sorted(pair)) for pair in zip(own.allele_1, own.allele_2, strict=True)]
        names[unnamed] = own.chromosome + ":" + own.position + ":" + alleles
        copies = names.groupby(names).cumcount()
        names = names.where(copies == 0, names + "#" + (copies + 1).astype(str))
    numbers = {key: pd.to_numeric(variants[key], errors="coerce") for key in ("centimorgans", "position")}
    return variants.assign(**numbers).set_index(names)


def _identified(samples: pd.DataFrame) -> pd.DataFrame:
    """Ids that are all whole numbers become numbers, as they do when pandas reads a table of traits."""
    ids = samples.pop("id")
    ids = ids.astype(np.int64) if ids.str.fullmatch(r"0|[1-9]\d{0,17}").all() else ids
    sex, phenotype = (pd.to_numeric(samples[key], errors="coerce") for key in ("sex", "phenotype"))
    return samples.assign(sex=sex.where(sex > 0), phenotype=phenotype.where(phenotype != -9)).set_index(ids)


@dataclass(frozen=True, eq=False, repr=False)
class Genotypes:
    """People by variants, from `read_bed`.

    Index it by position, mask or name, as in ``G[:5000]``, ``G[is_training, is_common]`` or
    ``G[:, ["rs3"]]``, for a part that also stays on disk. ``np.asarray`` gives the counts as floats, with NaN
    for a missing call.

    Attributes
    ----------
    variants : DataFrame
        By name: `chromosome`, `centimorgans`, `position`, `allele_1`, which is counted, and `allele_2`. A
        name that is "." or repeated is replaced by one such as ``"7:117559590:A:G"``.
    samples : DataFrame
        By id: `family`, `father`, `mother`, `sex` and `phenotype`. A sex of 0 or phenotype of -9 is NaN.
    """

    variants: pd.DataFrame
    samples: pd.DataFrame
    _path: Path
    _stored_shape: tuple[int, int]
    _rows: np.ndarray  # in the file
    _columns: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of people and of variants."""
        return len(self._rows), len(self._columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<penreg genotypes: {self.shape[0]:,} people by {self.shape[1]:,} variants, in {self._path}>"

    def __getitem__(self, key: Any) -> Genotypes:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        rows, columns = map(_positions, keys, (self.samples.index, self.variants.index))
        return replace(
            self,
            variants=self.variants.iloc[columns],
            samples=self.samples.iloc[rows],
            _rows=self._rows[rows],
            _columns=self._columns[columns],
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return LazyArray(self.matrix(np.arange(self.shape[1]), np.tile(_COPIES, (self.shape[1], 1))))[:, :]

    def means(self) -> pd.Series:
        """Each variant's mean count over these people, which is twice the frequency of its first allele."""
        chosen = np.zeros((1, 4 * self._stored_shape[1]), dtype=bool)
        chosen[0, self._rows] = True
        (counts,) = count_codes(_map(self._path, self._stored_shape), self._columns, chosen)
        counts[:, MISSING_CODE] = 0
        return pd.Series(counts @ np.nan_to_num(_COPIES), self.variants.index) / counts.sum(axis=1)

    def matrix(self, columns: np.ndarray, doses: np.ndarray) -> Packed:
        """Return some columns as the solver reads them, given what each code stands for in each."""
        return Packed.of_calls(
            _map(self._path, self._stored_shape), self._rows, self._columns[columns], doses
        )


def _positions(key: Any, labels: pd.Index) -> np.ndarray:
    if not isinstance(key, slice) and np.asarray(key).dtype.kind in "OUT":
        return pd.Series(np.arange(len(labels)), labels).loc[np.atleast_1d(key)].to_numpy()
    return np.atleast_1d(np.arange(len(labels))[key])


@dataclass(frozen=True, eq=False)
class Variants:
    """What a model keeps of its variants, besides their names: both alleles, and the training mean."""

    counted: list[str]
    other: list[str]
    means: np.ndarray

    @classmethod
    def of(cls, training: Genotypes) -> Variants:
        variants = training.variants
        return cls(
            variants.allele_1.tolist(), variants.allele_2.tolist(), training.means().fillna(0).to_numpy()
        )

    def code(self, data: Genotypes, names: list[str] | None = None, fill_absent: bool = False) -> LazyArray:
        """Return the variants of these names, counting the alleles that the model does.

        One that `data` lacks, or has with other alleles, takes its mean if `fill_absent`. Otherwise it is an
        error to read it. Without `names`, these are the model's own variants.
        """
        if names is None:
            doses = np.where(np.isnan(_COPIES), self.means[:, None], _COPIES)
            return LazyArray(data.matrix(np.arange(len(doses)), doses))
        columns = data.variants.index.get_indexer(names)
        theirs = data.variants[["allele_1", "allele_2"]].to_numpy(dtype=object)[columns]
        ours = np.array([self.counted, self.other], dtype=object).T
        same, swapped = _agree(ours, theirs), _agree(ours, theirs[:, ::-1])
        doses = np.where(same[:, None], _COPIES, 2 - _COPIES)
        doses[absent := (columns < 0) | ~(same | swapped)] = np.nan
        messages = {}
        for j in [] if fill_absent else np.flatnonzero(absent).tolist():
            fault = "lacks it" if columns[j] < 0 else f"has the alleles {'/'.join(theirs[j])} for it"
            messages[j] = (
                f"The fit needs the variant {names[j]!r}, with the alleles {'/'.join(ours[j])}, and the file "
                f'{fault}. Pass unseen="average" to give each such variant its training mean.'
            )
        doses = np.where(np.isnan(doses), self.means[:, None], doses)
        return LazyArray(data.matrix(columns, doses), messages)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where a file's people all have one allele, PLINK writes 0 or a dot for the other."""
    equal, unknown = ours == theirs, (ours == "0") | (ours == ".") | (theirs == "0") | (theirs == ".")
    return (equal | unknown).all(axis=1) & equal.any(axis=1)
