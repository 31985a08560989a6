"""Print a setup.cfg's requirements, or an extra's, one a line: list_requirements.py FILE [EXTRA]"""

import configparser
import sys

setup = configparser.ConfigParser()
setup.read(sys.argv[1], "utf-8")
if len(sys.argv) > 2:
    requirements = setup["options.extras_require"][sys.argv[2]]
else:
    requirements = setup["options"]["install_requires"]
sys.stdout.write(requirements.strip() + "\n")
