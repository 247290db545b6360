"""Solves blocks from the faces of their neighbours, in rounds, until no face can improve the one it touches.

A *visit* solves one block, and leaves its result and its faces in scratch as parcels. It also compares
its faces with those of its neighbours, and notes which of two blocks would gain from another visit. No round
visits two blocks that touch, so each comparison is of the latest faces. The first round takes the white
squares of a chessboard, and the second the black ones. Later rounds take the blocks with the best offers.
Those offers mostly change little, so the operator may *repair* what the block's last visit left.

Any set of visits is a sound start, since a pair of blocks that has not been compared is simply visited again.
So a run resumes from the last visit of each block that reads back, whatever its round.
"""
