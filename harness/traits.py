"""The legitimate ways in which places differ. A place declares `"trait"`, or `"trait:op"` for one op alone."""

from collections.abc import Collection

TRAITS = {
    "flushes_subnormals": "a subnormal input or result may count as zero",
    "no_promotion": "operands of different dtypes are refused or follow another rule, so they are not tried",
    "nondeterministic": "the order of summation may change from call to call",
    "unchecked_indices": "an index out of range is clamped or filled, as documented, and does not raise",
    "no_negative_indices": "a negative index is refused",
    "sign_of_nan_is_zero": "sign(NaN) is 0",
    "signed_integer_sum": "sums and products of unsigned integers are int64",
    "narrow_integer_sum": "sums and products of integers keep their dtype, and overflow is unspecified",
    "unordered_ties": "topk may pick any of equal elements",
    "unordered_nans": "NaN has no defined place in a sort or a search",
    "nans_are_one_value": "the unique functions count all NaNs as one value",
    "empty_extremum_is_identity": "max and min of no elements give the identity and do not raise",
    "sampled_shapes": "each new shape costs a compilation, so a broad run tries a sample of them and does not fuzz",
    "int32_sums": "sums and products of integers are int32, or uint32 if they are unsigned",
    "int32_indices": "indices and counts may come out as int32",
}


def traits_of(declared: Collection[str], op_name: str) -> frozenset[str]:
    pairs = (trait.partition(":") for trait in declared)
    return frozenset(trait for trait, _, only in pairs if only in ("", op_name))
