"""The schema of a `Posterior`, and of the objectives and samplers behind one."""

from ppl_shrinkage.storage.schema.entry import entry

_OBJECTIVE = ("draws", "kl_weight", "warmup_steps")

SCHEMA = {
    "Posterior": entry(
        "inference.posterior:Posterior", "model", "source", "stacked_params", "inputs", "record"
    ),
    "Inputs": entry("inference.inputs:Inputs", "rows", "shared", "constants", constructor="of"),
    "Record": entry(
        "inference.record:Record",
        "history",
        "seconds",
        "row_count",
        "column_names",
        "departure",
        "kl_weight",
        "has_rows",
        "pruned",
        "row_capacity",
        "frame_columns",
        "chain_states",
        "stopped_early",
        "rows_digest",
        "index_bounds",
        "evidence",
        "leave_one_out",
    ),
    "Evidence": entry("inference.scores:Evidence", "value", "log_hyperprior"),
    "LeaveOneOut": entry(
        "inference.scores:LeaveOneOut", "log_likelihood", "standard_error", "by_row"
    ),
    "Diagnosis": entry(
        "analysis.diagnostics:Diagnosis", "problems", "measures", "notes", "findings"
    ),
    "Departure": entry("inference.record:Departure", "value"),
    "Pruned": entry(
        "inference.record:Pruned",
        "inputs",
        "blocks",
        "widths_before",
        "widths_after",
        "weights_before",
        "weights_after",
    ),
    "Family": entry(
        "model.factors:Family", "init_std", "point_estimates", "refine_scales", "collapse"
    ),
    "VariationalMembers": entry("inference.svi.members:VariationalMembers", "family"),
    "ResampledMembers": entry(
        "inference.svi.members:ResampledMembers", "family", "group_size", "addresses"
    ),
    "MarginalisedMembers": entry(
        "inference.svi.members:MarginalisedMembers", "family", "group_size", "addresses"
    ),
    "LinearisedMembers": entry(
        "inference.laplace.linearised:LinearisedMembers", "outcomes", "ends_in_links", "links"
    ),
    "StoredChains": entry(
        "inference.mcmc.stored:StoredChains", "sampler_name", "sampler", "chain_weights"
    ),
    "GuideDraws": entry("inference.svi.guide_draws:GuideDraws", "count"),
    "ImportedDraws": entry("inference.imported:ImportedDraws"),
    "GibbsHMC": entry("inference.mcmc.gibbs_hmc:GibbsHMC", "steps", "target_accept", "retries"),
    "NUTS": entry("inference.mcmc.nuts:NUTS", "max_tree_depth", "target_accept"),
    "WeightSampling": entry("inference.svi.output_estimators:WeightSampling"),
    "LocalReparametrization": entry("inference.svi.output_estimators:LocalReparametrization"),
    "Flipout": entry("inference.svi.output_estimators:Flipout"),
    "ShrinkageELBO": entry("inference.svi.objectives:ShrinkageELBO", *_OBJECTIVE, "estimator"),
    "ImportanceWeightedELBO": entry("inference.svi.objectives:ImportanceWeightedELBO", *_OBJECTIVE),
    "MonteCarloBound": entry("inference.svi.noise_objectives:MonteCarloBound", *_OBJECTIVE),
    "ImportanceWeightedBound": entry(
        "inference.svi.noise_objectives:ImportanceWeightedBound", *_OBJECTIVE
    ),
    "TailAdaptive": entry("inference.svi.noise_objectives:TailAdaptive", *_OBJECTIVE),
}
