"""The stage that fits an LDA for each alignment and the zero-shot classifier, and chooses the alignment."""

from dataclasses import replace

import torch

from fdd_cli.adaptation.alignment import fit_alignment
from fdd_cli.adaptation.model_selection import choose_alignment
from fdd_cli.adaptation.validation_metrics import LDA_REFERENCE
from fdd_cli.adaptation.zero_shot import ZeroShotClassifier, fit_zero_shot
from fdd_cli.config.components import ALIGNMENTS
from fdd_cli.models.candidates import ALIGNED, LDA_PREFIX, ZERO_SHOT
from fdd_cli.models.ensemble import Alignment, EnsembleMember
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE, KnnGraph
from fdd_cli.pipeline.state import FitContext, FitState, Stage


class AlignDomains(Stage):
    @torch.no_grad()
    def fit(self, context: FitContext, state: FitState) -> FitState:
        spec, backbone, prior, target_count = (
            self.spec,
            context.backbone,
            context.data.source_prior,
            len(context.data.target),
        )
        source, labels, target = state.read_reference_features()
        lda, target = (
            SharedCovarianceLDA(source, labels, prior, spec.lda),
            target[state.sample_inliers][:MAX_GRAPH_SIZE],
        )
        graph, embeddings = KnnGraph(target, spec.lda.graph, context.device_context), context.text_embeddings
        zero_shot = None if embeddings is None else fit_zero_shot(embeddings, source, labels, prior, spec.zero_shot)
        alignments = {}
        for name in ALIGNMENTS:
            linear, shift = fit_alignment(name, lda, target, graph, zero_shot)
            alignments[name] = Alignment(backbone.widths, shift)
            state = state.add_candidate(context, LDA_PREFIX + name, backbone, EnsembleMember(linear, alignments[name]))

        score, config = lda.compute_shift_score(target), spec.selection
        name = choose_alignment(score, target_count, config)
        note = (
            f"Alignment: {name}, for {target_count:,} target images with a covariate shift score of {score:,.2f} "
            f"(slight below {config.slight_shift:g}, strong above {config.strong_shift:g})."
        )
        diagnostics = state.diagnostics | {"alignment": name, "unexplained_shift": score}
        references = state.references | {LDA_REFERENCE: {LDA_PREFIX + name: 1.0}}
        state = replace(state, notes=(*state.notes, note), diagnostics=diagnostics, references=references)
        if zero_shot:
            state = self._add_zero_shot(context, state, zero_shot, alignments[name])
        elif embeddings is not None:
            note = "The class names say too little of the source's images, and were ignored; --descriptions may help."
            state = replace(state, notes=(*state.notes, note))
        return state if name == "none" else self._add_aligned(context, replace(state, alignment=alignments[name]), name)

    def _add_zero_shot(
        self, context: FitContext, state: FitState, classifier: ZeroShotClassifier, alignment: Alignment
    ) -> FitState:
        gain = classifier.information_gain
        weight = self.spec.zero_shot.name_share * gain if self.spec.selection.safeguard else 0
        state = replace(
            state.add_candidate(context, ZERO_SHOT, context.backbone, EnsembleMember(classifier.linear, alignment)),
            shared_weights={ZERO_SHOT: weight} if weight else {},
            teacher=({ZERO_SHOT: 1.0}, classifier.teacher_weight),
            notes=(
                *state.notes,
                f"The class names explain {gain:.0%} of the source's labels, and are weighted by that.",
            ),
            diagnostics=state.diagnostics | {"name_worth": gain},
        )
        for name, weights in state.proposals.items():
            state = state.add_proposal(name, weights)
        return state

    def _add_aligned(self, context: FitContext, state: FitState, alignment_name: str) -> FitState:
        """Propose the baseline's head behind the chosen alignment, in an ensemble with that alignment's LDA."""
        if not state.baseline:
            return state
        config, head = self.spec.selection, state.candidates[state.baseline].head.members[state.baseline].head
        state = state.add_candidate(context, ALIGNED, context.backbone, EnsembleMember(head, state.alignment))
        # With one or two images in each class, the LDA's prior and means would fit only those images.
        has_enough_images = len(context.data.target) >= config.fewest_per_class * len(context.classes)
        weight = config.gaussian_share if has_enough_images and config.safeguard else 0
        weights = {ALIGNED: 1 - weight, LDA_PREFIX + alignment_name: weight} if weight else {ALIGNED: 1.0}
        return replace(state.add_proposal(ALIGNED, weights), baseline=ALIGNED)
