"""Inference of which level of a directory tree names the classes, and which levels only group images."""

import re
from collections import Counter
from collections.abc import Collection

from fdd_cli.data.classes import normalize_class_name, unify_spellings
from fdd_cli.data.readers.masks import CONTAINER_NAMES, PathParts
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

# Directories with the same subdirectories are either splits, or classes that are all subdivided in one way, as in
# cat/2019 and dog/2019. Both have the same structure, so the following names distinguish them.
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation", "holdout"), "val"),
    **dict.fromkeys(("test", "testing", "pred", "unlabeled", "unlabelled"), "test"),
}
_NEUTRAL_WORDS = {*_SPLITS, *CONTAINER_NAMES, "set", "dataset", "split"}
_BATCH_NAME = re.compile(
    r"(19|20)\d\d([-_. ]?\d\d?){0,2}|(batch|fold|split|part|set|day|week|session|run|site|cam|camera|patient|subject"
    r"|slide|plate|lot)([-_ ]?\d+|[-_ ][a-z])"
)
_SERIAL_NAME = re.compile(r"\D+\d+|\d{3,}")
_CLASS_NAME = re.compile(r"(class|label|category|grade)([-_ ]?\d+|[-_ ].+)")
#: Directories named after views are as often subdivisions of each class as they are classes.
_VIEW_WORDS = {"front", "back", "rear", "side", "left", "right", "top", "bottom", "axial", "coronal", "sagittal"}
#: Directories in which tools and people keep images without a label. The group is the name of the opposite.
_PLACEHOLDER = re.compile(r"(?:un|not)(labell?ed|tagged|annotated|sorted|categori[sz]ed)(?:images?|imgs|data)?")
#: CVAT's placeholder is `no_label`, which is also a plausible class.
_AMBIGUOUS_PLACEHOLDER = re.compile(r"no(label|tag|annotation)s?")

LabelledFiles = list[tuple[PathParts, str | None]]


def split_words(name: str) -> list[str]:
    """Return the lowercase words of `name`, split at non-letters, at camelCase and before a suffix such as `set`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(set|data|images)$)", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def get_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" if a word of `name` denotes that split, and otherwise None."""
    return next((_SPLITS[word] for word in split_words(name) if word in _SPLITS), None)


def infer_file_labels(files: list[PathParts], root_name: str, known_classes: Collection[str] = ()) -> LabelledFiles:
    """Pair each file with the name of its class directory, or None. `known_classes` are never placeholders."""
    labeled_files, merged_splits = _infer_labels(files, 0, root_name)
    placeholders = _find_placeholders({label for _, label in labeled_files if label}, root_name, known_classes)
    if count := sum(label in placeholders for _, label in labeled_files):
        log_info(f"{root_name}: {count:,} image(s) in {format_list(sorted(placeholders))} are unlabelled, not a class.")
        labeled_files = [(parts, None if label in placeholders else label) for parts, label in labeled_files]
    if merged_splits:
        classes = format_list(sorted({label for _, label in labeled_files if label is not None}), 4)
        log_info(f"{root_name}: merging {format_list(merged_splits, 4)}, with the same classes ({classes}).")
    return labeled_files


def _match_placeholder(name: str) -> re.Match[str] | None:
    key = re.sub(r"[\W_]", "", name.lower())
    return _PLACEHOLDER.fullmatch(key) or _AMBIGUOUS_PLACEHOLDER.fullmatch(key)


def _find_placeholders(names: set[str], root_name: str, known_classes: Collection[str]) -> set[str]:
    """Return the class directory `names` that mean "unlabelled". Raise if one could also be a class."""
    matches = {name: match for name in sorted(names - set(known_classes)) if (match := _match_placeholder(name))}
    classes = sorted(names - matches.keys())
    placeholders = set()
    for name, match in matches.items():
        # Beside its opposite (`labeled`, `with_label`), the name is a class unless it is marked as special.
        if not name.startswith("_") and any(match[1] in split_words(other) for other in classes):
            continue
        if match.re is _AMBIGUOUS_PLACEHOLDER and classes and not name.startswith("_"):
            raise InputError(
                f"In {root_name}, '{name}' could be an annotation tool's placeholder for unlabelled images, or a class "
                f"beside {format_list(classes, 4)}. Rename it '_unlabeled' if it is a placeholder, or "
                f"'without_{match[1]}' if it is a class."
            )
        placeholders.add(name)
    return placeholders


def _infer_labels(files: list[PathParts], depth: int, parent: str) -> tuple[LabelledFiles, list[str]]:
    """Label `files` recursively from `depth`. Also return the directories that their content identified as splits."""
    loose_files: LabelledFiles = [(parts, None) for parts in files if len(parts) == depth + 1]
    files_by_directory: dict[str, list[PathParts]] = {}
    for parts in files:
        if len(parts) > depth + 1:
            files_by_directory.setdefault(parts[depth], []).append(parts)
    is_grouping = _is_grouping_level(files_by_directory, parent)
    subtrees: dict[str, LabelledFiles] = {}
    merged_splits: list[str] = []
    deferred_error = None
    for name, contents in files_by_directory.items():
        try:
            subtrees[name], nested_splits = _infer_labels(contents, depth + 1, name)
            merged_splits = merged_splits or nested_splits
        except InputError as error:
            # An ambiguity below a class directory is irrelevant, so raise only if this level turns out to hold splits.
            subtrees[name] = [(p, p[depth + 1] if len(p) > depth + 2 else None) for p in contents]
            deferred_error = error
    class_sets = {name: {label for _, label in pairs if label is not None} for name, pairs in subtrees.items()}
    is_wrapper = len(files_by_directory) == 1 and any(
        label and parts[depth + 1] != label and get_split_name(parts[depth + 1])
        for pairs in subtrees.values()
        for parts, label in pairs
    )
    # A placeholder's subdirectories are not evidence of splits, unless they are classes found elsewhere.
    others = {name: classes for name, classes in class_sets.items() if not _match_placeholder(name)}
    if not is_grouping and len(others) < len(class_sets):
        other_classes = set().union(*others.values())
        is_wrapper = len(other_classes) > 1 and all(_match_placeholder(f"un{name}") for name in others)
        for name in class_sets.keys() - others.keys():
            if not class_sets[name] & other_classes:
                subtrees[name] = [(parts, name) for parts in files_by_directory[name]]
                class_sets[name] = set()
    if not (is_grouping or is_wrapper or _are_splits(class_sets, parent)):
        return loose_files + [(parts, name) for name, contents in files_by_directory.items() for parts in contents], []
    if deferred_error:
        raise deferred_error
    largest_first = sorted(class_sets, key=lambda name: -len(class_sets[name]))
    spellings = dict(zip(largest_first, unify_spellings(class_sets[name] for name in largest_first), strict=True))
    labeled = [(p, label and spellings[name].get(label, label)) for name in subtrees for p, label in subtrees[name]]
    return loose_files + labeled, merged_splits if is_grouping or is_wrapper else list(files_by_directory)


def _is_grouping_level(names: Collection[str], parent: str) -> bool:
    """Return whether `names` are all splits or containers. If not, a name such as `train` beside `car` is a class."""
    # Unpacking `amazon.zip` often gives `amazon/amazon/`.
    rest = [name for name in names if name.lower() not in CONTAINER_NAMES and name.lower() != parent.lower()]
    if not all(map(get_split_name, rest)):
        return False
    remainders = {tuple(word for word in split_words(name) if word not in _NEUTRAL_WORDS) for name in rest}
    return remainders <= {()} or (len(remainders) == 1 and len(set(map(get_split_name, rest))) > 1)


def _are_splits(class_sets: dict[str, set[str]], parent: str) -> bool:
    """Return whether directories are splits, given each one's set of classes in that case. Raise if ambiguous."""
    keys = {name: set(map(normalize_class_name, classes)) for name, classes in class_sets.items()}
    key_counts = Counter(key for key_set in keys.values() for key in key_set)
    shared = {key for key, count in key_counts.items() if count > 1}
    class_names = sorted(set().union(*class_sets.values()))
    leaves = [name for name in class_sets if not class_sets[name]]
    overlap = len(key_counts) > 1 and all(2 * len(k & shared) >= min(len(k), 4) for k in keys.values())
    named = [name for name in class_sets if get_split_name(name)]
    if class_names and all(_BATCH_NAME.fullmatch(name.lower()) for name in class_names):
        return False
    if shared and overlap and 3 * len(named) >= len(class_sets) and all(map(get_split_name, leaves)):
        return True
    splits = [name for name in class_sets if _is_grouping_level([name], "") and (name in named or class_sets[name])]
    has_clear_splits = len({*splits} & {*named}) > 1 or "images" in map(str.lower, splits)
    if has_clear_splits or (len(class_sets) <= 3 and any(len(class_sets[name]) > 1 for name in splits)):
        other = next((name for name in class_sets if name not in splits), splits[-1])
        raise InputError(
            f"In {parent}, {' and '.join(splits)} {'lies' if len(splits) == 1 else 'lie'} beside {other}, so it is "
            "unclear which directories are classes. Give the parent of the class directories, or move the others away."
        )
    if not overlap or len(shared) < 2 or all(_CLASS_NAME.fullmatch(name.lower()) for name in class_sets):
        return False
    if all(_BATCH_NAME.fullmatch(name.lower()) for name in class_sets):
        return True
    are_serial = all(_SERIAL_NAME.fullmatch(name) and not _CLASS_NAME.fullmatch(name.lower()) for name in class_names)
    if 2 * len(leaves) >= len(class_sets) or are_serial:
        return False
    are_views = all(_VIEW_WORDS.intersection(split_words(name)) for name in class_names)
    if len(key_counts) > len(class_sets) and not leaves and not are_views:
        return True
    raise InputError(
        f"In {parent}, the classes could be {format_list(class_sets, 4)}, or their common subdirectories: "
        f"{format_list(class_names, 4)}. For the first, move the images out of the subdirectories. For the second, "
        "give each as a separate domain, or name them part1, part2 and so on. A list of paths and labels also works."
    )
