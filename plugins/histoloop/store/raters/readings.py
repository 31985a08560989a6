"""From signed layers to readings: who read which class, where, and what they marked."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
from shapely import Geometry

from histoloop.core.errors import InputError, quoted
from histoloop.core.geometry import as_area, merged, objects_of
from histoloop.core.grid import Window
from histoloop.core.layers import IGNORE, Layer, Shape, name_key
from histoloop.core.readings import Reading
from histoloop.store.census import ClassObjects, take_census
from histoloop.store.drawing import EVERYWHERE, areas_of, take, take_reviews
from histoloop.store.provenance import are_untouched, is_model_output, removed_finds, stamp_in
from histoloop.store.raters.consensus import CLUSTER
from histoloop.store.raters.consensus_layers import by_class
from histoloop.store.raters.desk import Signed
from histoloop.store.raters.names import split_round, without_rater
from histoloop.store.strays import split_strays
from histoloop.store.trust import HOW_TO_REVIEW, check_inside

UNNAMED_RATER = "unnamed"


@dataclass
class Work:
    """All that one rater did on one slide, in one round."""

    rater: str
    round: int
    is_model: bool
    classes: dict[str, ClassObjects] = field(default_factory=dict)
    places: list[str] = field(default_factory=list)
    reviewed: Geometry | None = None
    ignored: Geometry = field(default_factory=shapely.Polygon)
    has_corrected: bool = False
    """Whoever corrected a run has found something, so a review does not mean "none"."""

    def reading(self, key: str, slide: str, extent: Window, study: Geometry) -> Reading:
        """Without a layer of the class, it is a reading in which nothing was found."""
        own = self.classes.get(key) or ClassObjects(key, [], self.reviewed - self.ignored)
        marks, clusters = _marks([found.shape for found in own.found])
        check_inside(list(marks), extent, slide, self.places)
        area = as_area(own.searched & study & shapely.box(*extent))
        return Reading(self.rater, marks, clusters, area, self.is_model)


@dataclass
class SlideWork:
    works: list[Work] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    signed_layers: dict[str, set[str]] = field(default_factory=dict)
    """For each class's key, the names of its layers that hold a rater's name."""
    digests: list[str] = field(default_factory=list)


def sort_work(
    sets: Sequence[Signed], *, classes: Sequence[str], names: Sequence[str], known: Sequence[str]
) -> SlideWork:
    slide = SlideWork(notes=[signed.note for signed in sets if signed.note])
    parts: dict[tuple[str, int], dict[str, list[Layer]]] = {}
    spelling: dict[str, str] = {}
    for signed in sets:
        for label, layers in _by_rater(signed, known, slide.signed_layers).items():
            (rater, round_), (author, of_file) = map(split_round, (label, signed.author))
            rater, round_ = rater or author or UNNAMED_RATER, max(round_, of_file)
            spelling.setdefault(name_key(rater), rater)
            own = parts.setdefault((name_key(rater), round_), {})
            own.setdefault(signed.place, []).extend(layers)
    models: dict[str, Work] = {}
    of_runs = {signed.place for signed in sets if signed.reviews_a_run}
    for (key, round_), own in parts.items():
        work = Work(spelling[key], round_, is_model=False)
        runs = {place: layers for place, layers in own.items() if any(map(is_model_output, layers))}
        drawn = {place: layers for place, layers in own.items() if place not in runs}
        _add_drawn(work, drawn, classes, names, slide.notes)
        if of_runs & drawn.keys():
            work.reviewed = None
        for place, layers in runs.items():
            if model := _as_model(place, layers, classes):
                models.setdefault(model.rater, model)
            untouched = model.classes.keys() if model else set[str]()
            _add_run(work, place, layers, classes, untouched, slide.notes)
        slide.works += [work] * bool(work.places)
    slide.works += models.values()
    return slide


def _by_rater(
    signed: Signed, known: Sequence[str], signed_layers: dict[str, set[str]]
) -> dict[str, list[Layer]]:
    """Regions that name nobody hold for each rater that their author's other layers name."""
    of_consensus = {index for own in by_class(signed.layers).values() for index in own}
    found: dict[str, list[Layer]] = {} if signed.layers or signed.note else {"": []}
    for layer in (own for index, own in enumerate(signed.layers) if index not in of_consensus):
        plain, rater = without_rater(layer, known)
        found.setdefault(rater, []).append(_with_clusters(plain))
        if plain.name != layer.name:
            signed_layers.setdefault(name_key(plain.name), set()).add(layer.name)
    regions = _regions(found.get("", []))
    result: dict[str, list[Layer]] = {}
    for rater, layers in found.items():
        result.setdefault(rater or signed.author, []).extend(layers + regions * bool(rater))
    return result


def _regions(layers: Sequence[Layer]) -> list[Layer]:
    reviewed, rest = take_reviews(layers)
    found = {"reviewed": reviewed, IGNORE: areas_of(take(rest, IGNORE)[0] or ())}
    return [Layer(name, tuple(map(Shape, areas))) for name, areas in found.items() if areas]


def _with_clusters(layer: Layer) -> Layer:
    """As a group, the word would be a class."""
    groups = {group for group in {s.group for s in layer.shapes} if name_key(group) == CLUSTER}
    shapes = (replace(s, group="", label=CLUSTER) if s.group in groups else s for s in layer.shapes)
    return replace(layer, shapes=tuple(shapes)) if groups else layer


def _add_drawn(
    work: Work,
    sets: Mapping[str, list[Layer]],
    classes: Sequence[str],
    names: Sequence[str],
    notes: list[str],
) -> None:
    census = take_census(sets, classes=classes, names=names)
    work.classes |= {name_key(own.name): own for own in census.classes}
    work.places += sets
    layers = [
        part for own in sets.values() for parts in split_strays(own) for part in parts if part
    ]
    reviewed, rest = take_reviews(layers)
    work.ignored = merged(areas_of(take(rest, IGNORE)[0] or ()))
    # Some viewers save no layer at all where nothing was marked.
    work.reviewed = merged(reviewed) if reviewed else EVERYWHERE if sets and not layers else None
    if census.repeated:
        notes.append(
            f"{census.repeated} outlines are in two layers of {work.rater}, and count once. If "
            "those are two people's, name each layer as in 'glomerulus @Anna'."
        )


def _add_run(
    work: Work,
    place: str,
    layers: list[Layer],
    classes: Sequence[str],
    untouched: Collection[str],
    notes: list[str],
) -> None:
    """A model's outlines are a person's only where that person has reviewed them."""
    reviewed, _ = take_reviews([part for parts in split_strays(layers) for part in parts if part])
    output = {name_key(layer.name) for layer in layers if is_model_output(layer)}
    for own in take_census({place: layers}, classes=classes, names=()).classes:
        key = name_key(own.name)
        is_corrected = key not in untouched or any(f.origin != "model" for f in own.found)
        if key in work.classes:
            if key in output and is_corrected:
                notes.append(
                    f"{work.rater} drew {own.name!r} too, so their corrections of a model's have "
                    "no vote. To overrule the vote, correct the consensus."
                )
            continue
        if reviewed:
            own.searched = as_area(own.searched & merged(reviewed))
        if reviewed or key not in output:
            work.classes[key] = own
            work.places.append(place)
        if key in output and reviewed:
            notes.append(
                f"{work.rater} did not draw {own.name!r}, but reviewed a model's outlines."
            )
        elif key in output and is_corrected:
            work.has_corrected = True
            notes.append(f"Corrections of a model's {own.name!r} are no reading; {HOW_TO_REVIEW}.")


def _as_model(place: str, layers: Sequence[Layer], classes: Sequence[str]) -> Work | None:
    """A run takes part with the layers that are as the model left them."""
    try:
        output = [layer for layer in layers if is_model_output(layer) and not removed_finds(layer)]
    except ValueError as error:
        raise InputError(f"Cannot read the annotations in {place}: {error}.") from error
    if not (output := [layer for layer in output if all(are_untouched(layer.shapes))]):
        return None
    name = str(stamp_in(output[0].attributes).get("model_name", "unknown"))
    found = take_census({place: output}, classes=classes, names=()).classes
    return Work(model_label(name), 1, True, {name_key(own.name): own for own in found}, [place])


def model_label(name: str) -> str:
    return f"{name} (model)"


def is_cluster(shape: Shape) -> bool:
    return name_key(shape.label) == CLUSTER or shape.properties.get(CLUSTER) is True


def _marks(shapes: Sequence[Shape]) -> tuple[np.ndarray, np.ndarray]:
    """Each area and point by itself, and once. Lines and arrows mark no object."""
    found = list(_parts(shapes))
    marks = np.array([geometry for geometry, _ in found], object)
    clusters = np.array([own for _, own in found], bool) & (shapely.area(marks) > 0)
    facts = np.column_stack([shapely.bounds(marks), shapely.area(marks)])
    first = np.sort(np.unique(facts, axis=0, return_index=True)[1])
    return marks[first], clusters[first]


def _parts(shapes: Sequence[Shape]) -> Iterator[tuple[Geometry, bool]]:
    geometries = np.array([shape.geometry for shape in shapes], object)
    dimensions = np.where(shapely.is_empty(geometries), 1, shapely.get_dimensions(geometries))
    counts = shapely.get_num_geometries(geometries).tolist()
    for shape, dimension, count in zip(shapes, dimensions.tolist(), counts, strict=True):
        if dimension != 1:
            split = objects_of if dimension else shapely.get_parts
            parts = split(shape.geometry) if count > 1 else [shape.geometry]
            yield from ((part, is_cluster(shape)) for part in parts)


def check_known(known: Sequence[str], slides: Sequence[SlideWork]) -> None:
    present = {name_key(work.rater): work.rater for slide in slides for work in slide.works}
    if missing := [name for name in known if name_key(name) not in present]:
        raise InputError(
            f"No layer is by {quoted(missing)}. The raters are: {quoted(present.values())}."
        )
