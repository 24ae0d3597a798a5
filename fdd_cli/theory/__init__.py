"""The paper's generators, divergences, discrepancies and bounds."""
