"""The tables that drive the shared tests. A new class gets those tests by adding a row here."""

from penreg.penalties import MCP, SCAD, ElasticNet, Heaviside, Lasso, Ridge

PENALTIES = [
    Lasso(),
    Ridge(),
    ElasticNet(l1_ratio=0.3),
    MCP(),
    MCP(r=0.5),
    MCP(r=1.0),
    MCP(r=2.0, l1_ratio=0.6),
    SCAD(),
    SCAD(r=2.1, l1_ratio=0.8),
    Heaviside(),
    Heaviside(theta=-0.5, delta=4.0),
    Heaviside(two_sided=True),
    Heaviside(theta=0.3, delta=3.0, two_sided=True),
]
