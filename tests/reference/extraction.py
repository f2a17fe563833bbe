def extract(rules, cutoff, width):
    """rules: (token, left, right). Returns the tokens that each stage keeps."""
    windowed = [rule for rule in rules if width is None or cutoff - width <= rule[0] < cutoff + width]
    parents = {parent for _, left, right in windowed for parent in (left, right)}
    filtered = [rule for rule in windowed if rule[0] >= cutoff or rule[0] not in parents]
    oov = [rule for rule in filtered if rule[0] >= cutoff]
    unreachable = [rule for rule in oov if rule[1] >= cutoff or rule[2] >= cutoff]
    return [[rule[0] for rule in stage] for stage in (windowed, filtered, oov, unreachable)]
