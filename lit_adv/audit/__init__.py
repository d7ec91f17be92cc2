"""How robust one model is: the attack that finds out, the run that keeps it, and the page that tells it."""

from lit_adv.audit.attack import Audit
from lit_adv.audit.run import AuditRun

__all__ = ["Audit", "AuditRun"]
