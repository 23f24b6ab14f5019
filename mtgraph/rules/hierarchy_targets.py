"""Join a user's graph to the targets as their hierarchy, and refuse one that Y contradicts."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from itertools import permutations
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from mtgraph.data.tables import preview
from mtgraph.data.targets.space import Targets, TargetSpace
from mtgraph.data.targets.taxonomy import Taxonomy, merge_aliases, observed_cells, without
from mtgraph.errors import Option, OptionError, Remedy
from mtgraph.graphs import edge_columns
from mtgraph.rows import Matrix

_REVERSE = Remedy("pass graph.reverse()", "put the edges under the header child,parent")


def with_hierarchy(targets: Targets, graph: Any, *, exclusive: bool = False) -> Targets:
    """`targets` closed under `graph`, with a further column for each node that they lack.

    A column under a former name, by ``graph.graph["aliases"]``, counts for its present label.
    Targets that already have this hierarchy pass through unchanged.
    """
    space = space_with_hierarchy(targets.space, graph, exclusive=exclusive)
    if space is targets.space:
        return targets
    codes = targets.codes
    if space.taxonomy.aliases:
        codes, _ = merge_aliases(codes, targets.space.names, dict(space.taxonomy.aliases))
    if _runs_upwards(space.taxonomy, codes):
        raise OptionError(
            "The graph's edges evidently run from child to parent, as ontology readers give them.",
            "A hierarchy's run from parent to child: {}.",
            _REVERSE,
        )
    codes = space.taxonomy.close(codes)
    if exclusive:
        require_one_path(space, codes)
    return Targets(space, codes)


def space_with_hierarchy(space: TargetSpace, graph: Any, *, exclusive: bool = False) -> TargetSpace:
    """`space` with `graph` as its hierarchy; itself if it has that one already."""
    if not isinstance(graph, nx.DiGraph):
        raise ValueError(
            f"A hierarchy is a networkx.DiGraph with edges from parent to child, not {graph!r}. "
            "mt.graphs.from_paths builds one from paths such as 'fruit/apple'."
        )
    if (wrong := np.flatnonzero(space.n_states != 2)).size:
        raise OptionError(
            "Only binary classification is supported. A hierarchy needs a 0/1 column for each "
            f"label, which {preview(space.names[j] for j in wrong)} is not.",
            "For a column of paths or classes, {}.",
            Remedy("use graph, Y = mt.graphs.from_paths(column)", "give --paths / and no --graph"),
        )
    space.require_on("A hierarchy")
    graph = copy.copy(graph)  # networkx stores its views on the graph, which is a parameter
    aliases = {old: new for old, new in graph.graph.get("aliases", {}).items() if new in graph}
    space = _with_present_names(space, aliases)
    added = _added_nodes(space, graph)
    names = (*space.names, *added)
    edges, known = edge_columns(graph, names, directed=True), space.hierarchy
    if known and not added and known.exclusive == exclusive and np.array_equal(known.edges, edges):
        return space
    if exclusive and (joins := np.flatnonzero(np.bincount(edges[:, 1]) > 1)).size:
        raise OptionError(
            f"One path a row needs a tree, but {preview(names[j] for j in joins)} has several "
            "parents.",
            "Use {}, or if edges run from child to parent, {}.",
            Option("exclusive", False),
            _REVERSE,
        )
    return replace(
        space,
        names=names,
        kinds=space.kinds + space.kinds[-1:] * len(added),
        states=space.states + space.states[-1:] * len(added),
        form="table" if added and space.form == "vector" else space.form,
        hierarchy=Taxonomy(len(names), edges, bool(exclusive), len(added), tuple(aliases.items())),
    )


def _with_present_names(space: TargetSpace, aliases: dict[Hashable, Hashable]) -> TargetSpace:
    """`space` with the columns that `merge_aliases` leaves."""
    if aliases.keys().isdisjoint(space.names):
        return space
    columns = {aliases.get(name, name): column for column, name in enumerate(space.names)}
    return replace(
        space,
        names=tuple(columns),
        kinds=tuple(space.kinds[column] for column in columns.values()),
        states=tuple(space.states[column] for column in columns.values()),
    )


def _added_nodes(space: TargetSpace, graph: nx.DiGraph) -> list[Hashable]:
    known = set(space.names)
    added: list[Any] = [node for node in graph if node not in known]
    if added and len(added) == len(graph):
        raise ValueError(
            f"No node of the graph ({preview(added, 3)}) is a column of Y "
            f"({preview(space.names, 3)}). "
            "Nodes are Y's column names, or its column numbers if it has none; "
            "fit(..., target_names=) names the columns of an array or a sparse matrix."
        )
    added = [node.item() if isinstance(node, np.generic) else node for node in added]
    return sorted(added) if all(isinstance(node, Integral) for node in added) else added


def _runs_upwards(hierarchy: Taxonomy, codes: Matrix) -> bool:
    """Whether the labels as given, or else the graph's shape, say that the edges are reversed."""
    parents, children = hierarchy.edges.T
    n_joins, branches = (hierarchy.n_parents > 1).sum(), len(set(parents)) < len(parents)
    if not len(parents) or (branches and not n_joins):
        return False
    widened = sparse.eye_array(codes.shape[1], hierarchy.n_labels)
    on, missing = ((mask @ widened).tocsc() for mask in observed_cells(codes))
    above, below = on[:, parents], on[:, children]
    if both := (above * below).nnz:
        # In closed labels no child is on without its parent, while parents often stand alone.
        orphans = below.nnz - both - (below * missing[:, parents]).nnz
        childless = above.nnz - both - (above * missing[:, children]).nnz
        return bool(orphans >= (1 if n_joins else 10) and orphans > 20 * childless < both)
    # Only the most specific labels are marked, and a hierarchy fans out towards these.
    n_roots, n_leaves = (len(np.setdiff1d(*ends)) for ends in permutations([parents, children]))
    one_root_each = not below.nnz and on.sum(axis=1).max() <= 1
    return bool(n_roots >= 2 * n_leaves and (n_joins > 1 or one_root_each))


def require_one_path(space: TargetSpace, codes: Matrix) -> None:
    """Raise if a row of the closed `codes` has several paths."""
    on = observed_cells(codes)[0]
    tips = without(on, (on @ space.taxonomy.adjacency.T).sign())
    if (rows := np.flatnonzero(np.diff(tips.indptr) > 1)).size:
        labels = preview(space.names[j] for j in np.sort(tips[rows[:1]].indices))
        raise OptionError(
            f"This hierarchy allows one path a row, but row {rows[0]} has {labels}.",
            "Correct the row, or use {}.",
            Option("exclusive", False),
        )
