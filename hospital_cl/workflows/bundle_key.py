"""The key to which another hospital encrypts a bundle."""

from hospital_cl.core.documents.bundles import BundleKeyDocument
from hospital_cl.workspace import identities
from hospital_cl.workspace.bundle_files import new_key, public_key
from hospital_cl.workspace.folder import Location, open_workspace


def bundle_key(*, workspace: Location = None) -> BundleKeyDocument:
    """The workspace's public age key. Its secret half stays with the identities."""
    with open_workspace(workspace, identities=True) as opened, opened.transaction():
        return BundleKeyDocument(recipient=public_key(str(identities.bundle_key(opened, new_key))))
