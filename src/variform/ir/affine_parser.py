"""Reading affine maps."""

from variform.ir.affine import AffineMap, MapArgument, dims_in
from variform.ir.expressions import Expr, Size, ceildiv, terms_of
from variform.ir.lexer import Lexer

# Products of sums are multiplied out, so a short text could ask for a huge polynomial.
_LONGEST_PRODUCT = 2000


def parse_affine_map(lexer: Lexer) -> AffineMap:
    """`(d0, d1)[s0] -> (d0 + s0, d1)`."""
    dims = lexer.listed("(", lexer.keyword, ")")
    symbols = lexer.listed("[", lexer.keyword, "]") if lexer.token == "[" else []
    names: dict[str, Size] = {}
    for kind, declared in (("d", dims), ("s", symbols)):
        for position, name in enumerate(declared):
            if name in names:
                lexer.fail(f"redefinition of identifier '{name}'")
            names[name] = Expr.of(MapArgument(kind, position))
    lexer.expect("->")
    results = lexer.listed("(", _ExpressionParser(lexer, names).sum, ")")
    return AffineMap(len(dims), tuple(results), len(symbols))


class _ExpressionParser:
    def __init__(self, lexer: Lexer, names: dict[str, Size]) -> None:
        self.lexer = lexer
        self.names = names

    def sum(self) -> Size:
        total = self._product()
        while self.lexer.token in ("+", "-"):
            total = total + (1 if self.lexer.advance() == "+" else -1) * self._product()
        return self._bounded(total)

    def _product(self) -> Size:
        lexer, depth = self.lexer, self.lexer.depth
        lhs = self._operand()
        while lexer.token in ("*", "floordiv", "ceildiv", "mod"):
            position, operator = lexer.start, lexer.advance()
            lexer.descend()
            rhs = self._operand()
            if dims_in(rhs) and (operator != "*" or dims_in(lhs)):
                lexer.fail(f"non-affine expression: '{operator}' needs a constant", position)
            if len(terms_of(lhs)) * len(terms_of(rhs)) > _LONGEST_PRODUCT:
                lexer.fail("affine expression is too large", position)
            if operator == "*":
                lhs = lhs * rhs
            elif isinstance(rhs, int) and rhs <= 0:
                lexer.fail(f"'{operator}' needs a positive divisor", position)
            elif operator == "ceildiv":
                lhs = ceildiv(lhs, rhs)
            else:
                lhs = lhs % rhs if operator == "mod" else lhs // rhs
            self._bounded(lhs)
        lexer.depth = depth
        return lhs

    def _bounded(self, size: Size) -> Size:
        too_long = len(str(size)) > 10 * _LONGEST_PRODUCT
        if too_long or any(abs(value) >= 2**63 for value in terms_of(size).values()):
            self.lexer.fail("affine expression is too large")
        return size

    def _operand(self) -> Size:
        lexer = self.lexer
        if lexer.token in ("(", "-"):
            lexer.descend()
            if lexer.advance() == "-":
                inner = -self._operand()
            else:
                inner = self.sum()
                lexer.expect(")")
            lexer.depth -= 1
            return inner
        if lexer.at_number:
            return lexer.int64()
        if not lexer.at_keyword:
            lexer.expected("affine expression")
        if lexer.token not in self.names:
            lexer.fail("use of undeclared identifier")
        return self.names[lexer.advance()]
