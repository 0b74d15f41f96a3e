# Each key trusts something else more than the defaults do, so that the referee or a few labels have a real choice.
method.penalty: [1.0, 2.0, 4.0]
method.names: [1.0, 2.0, 4.0]
parts.motion: [1.0, 2.0, 4.0]
parts.standardise: [domain, source] # With source, no shift is removed, which suits a target that lacks classes.
