"""What conversion does to a base, and how often. No other folder holds a rate, or knows which state is methylated.

`conversion` and `contexts` say which bases can convert. `rates` has a row for each chemistry, and `table` holds one
library's rates. From that table, `emission` gives the chance of each read base, and `readout` turns counts of converted
and unconverted bases into methylation. `slippage` holds the rates of stutter in tandem repeats.

Read `conversion` first, for the two strands, and then `emission`, which is the one model of a read.
"""
