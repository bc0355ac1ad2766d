"""Control flow, resources and StableHLO. None has a shape rule."""

from tflite_post.ops.opdef import Trait, define

# fmt: off
define("IF", "1@1.15", options="IfOptions", first_argument=1, micro="any")
define("STABLEHLO_CASE", "1@2.17", options="StablehloCaseOptions", first_argument=1)
define("WHILE", "1@1.15", options="WhileOptions", first_argument=0, micro="any")
define("STABLEHLO_COMPOSITE", "1@2.17", options="StableHLOCompositeOptions", first_argument=0)
define("CALL_ONCE", "1@2.5", options="CallOnceOptions", micro="any")
define("CALL DELEGATE STABLEHLO_CUSTOM_CALL", traits=Trait.IMPURE)
define("VAR_HANDLE", "1@2.6", Trait.IMPURE, options="VarHandleOptions", micro="any")
define("ASSIGN_VARIABLE READ_VARIABLE", "1@2.6", Trait.IMPURE, micro="any")
define("HASHTABLE", "1@2.5", options="HashtableOptions")
define("HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE", "1@2.5")
define("STABLEHLO_ADD STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY", "1@2.16")
define("STABLEHLO_AND STABLEHLO_SHIFT_LEFT", "1@2.17")
define("STABLEHLO_CBRT", "1:?@2.17")
define("STABLEHLO_GATHER", "1@2.16", options="StablehloGatherOptions")
define("STABLEHLO_PAD", "1@2.16", options="StablehloPadOptions")
define("STABLEHLO_REDUCE_WINDOW", "1@2.16", options="StablehloReduceWindowOptions")
define("STABLEHLO_RNG_BIT_GENERATOR", "1@2.15", Trait.RANDOM,
       options="StablehloRngBitGeneratorOptions")
define("STABLEHLO_SCATTER", "1@2.15", options="StablehloScatterOptions")
