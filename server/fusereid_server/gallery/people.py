"""What is done to a whole person's crops: labelling them, and erasing the sightings that a user has reviewed."""

from dataclasses import replace

import numpy as np

from fusereid.schemas import ErasedSightings, Match, QueryOptions
from fusereid_server.gallery.erasing import erase_crops
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.gallery.records import relabel_crops
from fusereid_server.identities.journeys import crops_of, identity_of
from fusereid_server.storage.crops import id_hash, in_batches

NEAR_MISSES = 10


def label_identity(gallery: Gallery, identity_id: str, person_id: str | None) -> str:
    """Label the crops that it has now, and return its id, which another with that label may have given it."""
    store, crops = gallery.store, crops_of(gallery.linking, identity_id)
    for batch in in_batches(crops.headers):
        ids = [id_hash(record.id) for record in store.records(batch).values()]
        while True:
            found = store.crops(headers := store.find(ids)).values()
            labelled = [replace(crop, record=crop.record.model_copy(update={"person_id": person_id})) for crop in found]
            if relabel_crops(gallery, headers, labelled):
                break
    gallery.linking.settle()
    return identity_of(gallery.linking, crops.rows)


def erase_sightings(gallery: Gallery, ids: list[str], caller: str) -> ErasedSightings:
    linking = gallery.linking
    linking.require()
    linking.refresh()
    roll, numbers = linking.roll, np.array(ids, np.int64)
    crops = roll[np.isin(roll.sightings, numbers)]
    searcher = gallery.searcher()
    pictures = searcher.best_pictures(crops)
    count = erase_crops(gallery, [crops.headers], caller, sightings=sorted(set(ids)))
    near = list[Match]()
    if pictures:
        linking.settle()
        options = QueryOptions(top_k=NEAR_MISSES, group_by="sighting")
        near = gallery.following(lambda: gallery.searcher().query(pictures, options)).results
    unknown = [str(each) for each in np.setdiff1d(numbers, crops.sightings).tolist()]
    return ErasedSightings(erased=count, unknown=unknown, near_misses=near)
